"""One interface, `ReferenceOps`, and the CPU and CUDA back ends that override it."""
