# An online survey reaches under half of the population. Each respondent reports on one other person.
# The data are simulated. Run: fullcount augment augment.yaml
data:
  respondents: augment-respondents.csv
  reports: augment-reports.csv
  population: augment-population.csv     # counts by age and by being reachable
  benchmark: augment-benchmark.csv       # optional: known distributions, not used in weighting
answers: [work]
columns:
  could_name: could_name                 # how many respondents could have named the subject
design:
  area: area
grading:
  items: [relationship, sure]            # what predicts that a report is right
  threshold: 0.8
weighting:
  strata: [age]
