// Trains the mlp workload on Fashion-MNIST through its generated library.

#include "apps/common/classifier.h"
#include "mlp.h"

int main(int argc, char** argv) { return fashion_mnist::main<Mlp>(argc, argv, 10); }
