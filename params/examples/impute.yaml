# The least that `fullcount impute` needs. Paths are relative to this file.
data: {survey: survey.parquet, register: register.parquet, id: person_id, weight: weight}
target: education
predictors: [sex, age_class, province, citizenship]
domains: [[citizenship], [sex, age_class]]
