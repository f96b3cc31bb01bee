# Residents of communal establishments whom the census missed.
# The data are simulated. Run: fullcount select communal-undercoverage.yaml
exercise: communal-undercoverage
data:
  linked: communal-linked.parquet        # the survey, linked to the census
  census: communal-census.parquet        # every census record
design:
  cluster: establishment_id              # the sampled unit
  strata: [establishment_type]           # establishments were drawn within these
  weight: weight                         # the design weight
main_effects:
  # In every model.
  forced: [establishment_type, sex]
  # In the model if they earn it.
  candidates: [born_uk, birth_quarter]
  rare_levels: merge                     # merge a level with one outcome only, and say so
domains:                                 # one table of totals for each
  - [establishment_type]
  - [local_authority]
