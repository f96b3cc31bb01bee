# Census records that are duplicates or in the wrong place.
# The data are simulated. Run: fullcount select overcoverage.yaml
exercise: overcoverage
data:
  linked: overcoverage-linked.parquet    # the survey, linked to the census
  census: persons-census.parquet         # every census record
  outcome: correct                       # 1 for a correct enumeration
design:
  cluster: output_area                   # the sampled unit
  area: local_authority                  # gets a random intercept
  hard_to_count: htc                     # always a main effect
  weight: weight                         # the design weight
variables:                               # only neighbouring levels of these may merge
  household_size: {ordered: true, levels: ['1', '2', '3', '4', '5+']}
  htc: {ordered: true, levels: ['1', '2', '3', '4', '5']}
main_effects:
  # In every model.
  forced: [age_sex, tenure]
  # In the model if they earn it.
  candidates: [accommodation, activity, ethnicity, household_size, marital_status, born_uk, student, address_year_ago, region, settlement, health, birth_quarter]
  rare_levels: merge                     # merge a level with one outcome only, and say so
domains:                                 # one table of totals for each
  - [local_authority]
  - [local_authority, age_sex]
