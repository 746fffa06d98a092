// Trains the mlp workload on Fashion-MNIST through its generated library.

#include "apps/examples/common/fashion_mnist.h"
#include "mlp.h"

int main(int argc, char** argv) { return fashion_mnist::main(mlp_program, 10, argc, argv); }
