// Trains the cnn workload on Fashion-MNIST through its generated library.

#include "apps/common/classifier.h"
#include "cnn.h"

int main(int argc, char** argv) { return fashion_mnist::main<Cnn>(argc, argv, 3); }
