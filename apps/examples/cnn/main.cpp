// Trains the cnn workload on Fashion-MNIST through its generated library.

#include "apps/examples/common/fashion_mnist.h"
#include "cnn.h"

int main(int argc, char** argv) { return fashion_mnist::main(cnn_program, 3, argc, argv); }
