# How wrong is the share of cybercrime among police reports, counted from a classifier?
# The three confusion tables are Tables 1 to 3 of Scholtus and van Delden (2020), "On the accuracy
# of estimators based on a binary classifier". The classified counts are made up.
# Run: fullcount accuracy accuracy.yaml
data:
  confusion: accuracy-confusion.csv      # the test sample, drawn in 2016
  classified: accuracy-classified.csv    # what each classifier counted, by year
  classifier: model
  period: year
classes: [cyber, other]
standards:
  bias_limit: 0.01                       # one percentage point
  error_limit: 0.001
