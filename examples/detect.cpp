// Streams 16-bit mono PCM at the model's sample rate through an exported monitor, and prints each event as CSV once it
// has ended. It needs libtorch under 2.16, which has TorchScript.
//
//     ffmpeg -v error -i night.flac -f s16le -ac 1 -ar 8000 - | ./detect pump.pt

#include <torch/script.h>

#include <cstdint>
#include <cstdio>
#include <vector>

// Each row of `events` holds onset, offset, index into `labels` and score.
void print_events(const torch::Tensor& events, const c10::List<c10::IValue>& labels) {
  torch::Tensor sorted_events = events.index_select(0, events.select(1, 0).argsort());
  auto rows = sorted_events.accessor<double, 2>();
  for (int64_t i = 0; i < rows.size(0); i++) {
    c10::IValue label = labels.get(static_cast<size_t>(rows[i][2]));
    std::printf("%.6f,%.6f,%s,%.4f\n", rows[i][0], rows[i][1], label.toStringRef().c_str(), rows[i][3]);
  }
  std::fflush(stdout);
}

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::fprintf(stderr, "Usage: %s MODEL.pt < PCM\n", argv[0]);
    return 2;
  }
  torch::jit::GraphOptimizerEnabledGuard optimizer_guard(false);  // optimisation stalls the first calls
  torch::jit::Module model = torch::jit::load(argv[1]);
  auto labels = model.attr("labels").toList();
  int64_t sample_rate = model.attr("sample_rate").toInt();
  std::fprintf(stderr, "Reading 16-bit mono PCM at %lld Hz\n", static_cast<long long>(sample_rate));

  std::puts("onset,offset,label,score");
  c10::IValue state = model.run_method("start");
  std::vector<int16_t> buffer(sample_rate / 10);
  while (int64_t sample_count = std::fread(buffer.data(), sizeof(int16_t), buffer.size(), stdin)) {
    torch::Tensor chunk = torch::from_blob(buffer.data(), {sample_count}, torch::kInt16) / 32768.0;
    auto result = model.run_method("push", chunk, state).toTuple();  // scores, events, next state
    print_events(result->elements()[1].toTensor(), labels);
    state = result->elements()[2];
  }
  print_events(model.run_method("flush", state).toTuple()->elements()[1].toTensor(), labels);
} catch (const c10::Error& error) {
  std::fprintf(stderr, "%s\n", error.what_without_backtrace());
  return 1;
}
