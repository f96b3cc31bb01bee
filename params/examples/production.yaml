# A production run. Put it beside the files of `fullcount simulate`, and run:
#   fullcount production production.yaml
name: production                  # releases are production@1, production@2 and so on
models: reselected                # `frozen` keeps the last release's models
trials: 2                         # proposals of the revision pool that each exercise may try
exercises:                        # each is a parameter file of `fullcount select`
  undercoverage: person-undercoverage.yaml
  overcoverage: overcoverage.yaml
estimate:                         # as in a parameter file of `fullcount estimate`
  domains: [[local_authority], [local_authority, age_sex]]
imputation: imputation.yaml       # its accuracy is assessed too
