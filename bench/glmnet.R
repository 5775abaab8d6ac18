# Reads doubles: n, d, the number of sigmas, the threshold, l1_ratio and the number of stored cells; then
# sigmas, y, and X by columns (if sparse: values, rows and column starts). Writes the seconds and the models.
suppressMessages(library(glmnet))
paths <- commandArgs(trailingOnly = TRUE)
problem <- file(paths[1], "rb")
take <- function(count) readBin(problem, "double", count)
header <- take(6)
sigmas <- take(header[3])
y <- take(header[1])
cells <- take(header[6])
X <- if (header[6] == header[1] * header[2]) {
  matrix(cells, header[1])
} else {
  rows <- take(header[6])
  sparseMatrix(i = rows, p = take(header[2] + 1), x = cells, dims = header[1:2], index1 = FALSE)
}
close(problem)

glmnet.control(fdev = 0, devmax = 1) # or it would end the path early
family <- if (max(y) > 1) "multinomial" else "binomial"
start <- Sys.time()
fit <- glmnet(X, y, family, alpha = header[5], lambda = sigmas, standardize = FALSE, thresh = header[4], maxit = 1e7)
seconds <- as.numeric(Sys.time() - start, units = "secs")

betas <- if (max(y) > 1) fit$beta else list(fit$beta)
intercepts <- matrix(fit$a0, length(betas))
models <- do.call(rbind, lapply(seq_along(betas), function(k) rbind(as.matrix(betas[[k]]), intercepts[k, ])))
writeBin(c(seconds, as.vector(models)), paths[2])
