# Households that the census missed. Personal variables are the reference person's.
# The data are simulated. Run: fullcount select household-undercoverage.yaml
exercise: household-undercoverage
data:
  linked: households-linked.parquet      # the survey, linked to the census
  census: households-census.parquet      # every census record
design:
  cluster: output_area                   # the sampled unit
  area: local_authority                  # gets a random intercept
  hard_to_count: htc                     # always a main effect
  weight: weight                         # the design weight
variables:                               # only neighbouring levels of these may merge
  age_group: {ordered: true, levels: ['under 35', '35-49', '50-64', '65+']}
  household_size: {ordered: true, levels: ['1', '2', '3', '4', '5+']}
  htc: {ordered: true, levels: ['1', '2', '3', '4', '5']}
main_effects:
  # In every model.
  forced: [accommodation, age_group, ethnicity, household_size, tenure]
  # In the model if they earn it.
  candidates: [activity, marital_status, born_uk, address_year_ago, region, return_rate, settlement]
  continuous: [return_rate]              # every other variable is categorical
  rare_levels: merge                     # merge a level with one outcome only, and say so
domains:                                 # one table of totals for each
  - [local_authority]
  - [local_authority, tenure]
