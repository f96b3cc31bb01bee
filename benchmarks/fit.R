# Time one of R's fitters from its data frame. Prints the seconds and the deviance of each repeat.
# Usage: Rscript fit.R FILE PACKAGE CALL REPEATS, where CALL fits the data frame `survey`.
given <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(given[2], character.only = TRUE))
survey <- data.table::fread(given[1], data.table = FALSE)
coded <- setdiff(names(survey), c("in_census", "return_rate"))
survey[coded] <- lapply(survey[coded], factor)
call <- str2lang(given[3])
cat("ready\n")
for (turn in seq_len(as.integer(given[4]))) {
  seconds <- system.time(model <- eval(call))[["elapsed"]]
  cat(sprintf("fitted %.3f %.6f\n", seconds, -2 * as.numeric(logLik(model))))
  rm(model)
}
