"""What users call: functions, the estimator and the command line."""
