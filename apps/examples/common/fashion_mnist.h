#pragma once

#include "halograd/runtime.h"

namespace fashion_mnist {

/// The main program of an app that trains the classifier of a generated library on Fashion-MNIST.
int main(const halograd_program& classifier, int default_epochs, int argc, char** argv);

} // namespace fashion_mnist
