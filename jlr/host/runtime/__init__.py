"""What a call borrows from its process: precision, devices, BLAS threads, warnings and progress."""
