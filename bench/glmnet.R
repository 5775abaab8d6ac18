# Reads (n, d, number of sigmas, threshold, sigmas, y, X) as doubles; writes (seconds, models).
suppressMessages(library(glmnet))
paths <- commandArgs(trailingOnly = TRUE)
problem <- file(paths[1], "rb")
take <- function(count) readBin(problem, "double", count)
header <- take(4)
sigmas <- take(header[3])
y <- take(header[1])
X <- matrix(take(header[1] * header[2]), header[1])
close(problem)

seconds <- system.time(
  fit <- glmnet(X, y, family = "binomial", alpha = 0, lambda = sigmas, standardize = FALSE, thresh = header[4])
)[["elapsed"]]
writeBin(c(seconds, as.vector(rbind(as.matrix(fit$beta), fit$a0))), paths[2])
