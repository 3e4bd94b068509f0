// Runs an exported model through libtorch, on a ring of nodes whose features count up.
//
//     examples/build_cpp.sh run_torchscript && ./run_torchscript model.pt NUM_FEATURES

#include <torch/script.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: " << argv[0] << " MODEL.pt NUM_FEATURES\n";
    return 2;
  }
  const int64_t nodes = 5, features = std::stoll(argv[2]);
  const auto x = torch::linspace(-1, 1, nodes * features).view({nodes, features});
  const auto sources = torch::arange(nodes);
  const auto edge_index = torch::stack({sources, (sources + 1) % nodes});

  torch::NoGradGuard no_grad;
  auto model = torch::jit::load(argv[1]);
  const auto scores = model.forward({x, edge_index}).toTensor();
  for (int64_t node = 0; node < nodes; ++node) {
    for (int64_t i = 0; i < scores.size(1); ++i) std::cout << scores[node][i].item<float>() << ' ';
    std::cout << '\n';
  }
}
