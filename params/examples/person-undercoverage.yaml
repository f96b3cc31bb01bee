# People in households whom the census missed.
# The data are simulated. Run: fullcount select person-undercoverage.yaml
exercise: person-undercoverage
data:
  linked: persons-linked.parquet         # the survey, linked to the census
  census: persons-census.parquet         # every census record
design:
  cluster: output_area                   # the sampled unit
  area: local_authority                  # gets a random intercept
  hard_to_count: htc                     # always a main effect
  weight: weight                         # the design weight
  household: household_id                # households tend to be missed whole
variables:                               # only neighbouring levels of these may merge
  household_size: {ordered: true, levels: ['1', '2', '3', '4', '5+']}
  htc: {ordered: true, levels: ['1', '2', '3', '4', '5']}
main_effects:
  # In every model.
  forced: [accommodation, age_sex, activity, ethnicity, household_size, marital_status, tenure]
  # In the model if they earn it.
  candidates: [born_uk, student, address_year_ago, region, return_rate, settlement, health, birth_quarter]
  continuous: [return_rate]              # every other variable is categorical
  rare_levels: merge                     # merge a level with one outcome only, and say so
domains:                                 # one table of totals for each
  - [local_authority]
  - [local_authority, age_sex]
  - [local_authority, tenure]
