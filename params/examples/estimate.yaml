# The population, from branches that `fullcount select` has made. See docs/estimation.md.
# `fullcount simulate DIR` writes simulated data with these names.
undercoverage: person-undercoverage      # a branch; `name@2` is its second version
overcoverage: overcoverage               # without it, every record counts as correct
communal: communal-undercoverage         # optional: adds communal residents
households: household-undercoverage      # optional: adds totals of households
data:
  # census: persons-census.parquet       # by default, the file that the branch was selected with
  id: person_id                          # kept beside each record's weight
  household_id: household_id
domains:                                 # one table for each
  - [local_authority]
  - [local_authority, age_sex]

# Both adjustments are off unless set.
# dependence:
#   odds_ratio: 1.5                      # of being missed by the census, non-respondents to respondents
# benchmark:
#   by: [age_sex]
#   totals:
#     - {cell: [0-4], total: 56000}
#   ratios:
#     - {cell: [male 20-24], to: [female 20-24], ratio: 1.02}
