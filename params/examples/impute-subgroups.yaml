# Attained education as in the Istat study: three subgroups by what is known, and raw columns
# for the all-in network. Paths are relative to this file.
data:
  survey: survey.parquet
  register: register.parquet
  sources: [ministry.parquet, previous_census.parquet]  # joined on the identifier
  coverage_weights: weights.parquet                     # from `fullcount estimate`
  id: person_id
  weight: weight
target: education
predictors: [sex, age_class, province, citizenship, prior_education, school_class]
raw_predictors: [sex, age, municipality, country, prior_education, school]
subgroup: subgroup
domains: [[citizenship], [sex, age_class]]
design: {cluster: household, strata: [province]}
variables:
  education:
    levels: [illiterate, literate, primary, lower_secondary, upper_secondary, bachelor, master, doctorate]
  prior_education:
    derive: coalesce(ministry_education, census_education)
  subgroup:
    derive: >-
      case when ministry_education is not null then 'A'
      when census_education is not null then 'B' else 'C' end
structural_zeros:
  - {where: age < 20, classes: [bachelor, master]}
  - {where: age < 25, classes: [doctorate]}
methods:
  loglinear:
    subgroups:
      A: prior_education * school_class + age_class
      B: prior_education + sex * age_class + province + citizenship
      C: sex * age_class + citizenship
    back_off: [province]
