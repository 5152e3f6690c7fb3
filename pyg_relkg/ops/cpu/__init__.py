"""What all CPU kernels are made with: the compiler, the threads and vector types."""
