// Runs each CPU engine on a thread pool that ThreadSanitizer can see into, as it cannot into XLA's.
#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <future>
#include <mutex>
#include <queue>
#include <random>
#include <vector>

#include "sparsered/cpu/backend.h"

using namespace sparsered;
using cpu::Backend;

class Pool {
 public:
  explicit Pool(int threads) {
    while (threads--) threads_.emplace_back([this](std::stop_token stop) { serve(stop); });
  }

  void schedule(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push(std::move(task));
    arrived_.notify_one();
  }

 private:
  void serve(std::stop_token stop) {
    std::unique_lock lock(mutex_);
    while (arrived_.wait(lock, stop, [&] { return !tasks_.empty(); })) {
      const auto task = std::move(tasks_.front());
      tasks_.pop();
      lock.unlock();
      task();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::queue<std::function<void()>> tasks_;
  std::vector<std::jthread> threads_;
};

constexpr int64_t kNodes = 300, kEntries = 1 << 17;

template <class T>
std::vector<T> draw(int64_t size, double bound) {
  std::mt19937 random(size);
  std::uniform_real_distribution<> unit;
  std::vector<T> drawn(size);
  std::ranges::generate(drawn, [&] { return bound * unit(random) * unit(random); });
  return drawn;
}

// Every engine's results. Some segments span several tiles.
class Results {
 public:
  Results(const Backend& backend, int64_t features)
      : backend_(backend), shape_{1, kNodes, kEntries, kNodes, 1, features, DType::kFloat32} {
    const ProductArgs product = build();
    reduce(product);
    if (features % 4 != 0) return;
    attend(product);
    multiply(product);
  }

  bool operator==(const Results& other) const { return arrays_ == other.arrays_; }

 private:
  void* array(int64_t words) { return arrays_.emplace_back(words).data(); }
  void* rows(int64_t count = kNodes) { return array(count * shape_.features); }

  void run(const auto& args, int64_t scratch_bytes) const {
    backend_.run(args, std::vector<char>(scratch_bytes).data());
  }

  ProductArgs build() {
    const GroupShape shape{1, kNodes, kEntries, false};
    const GroupArgs group{shape, ids_.data(), array(kNodes + 1), array(kEntries)};
    run(group, Backend::group_scratch_bytes(shape));
    run(StartsArgs{{2, kNodes, kEntries / 2, false}, ids_.data(), array(2 * (kNodes + 1))}, 0);
    MilestoneArgs marks{shape, group.offsets, nullptr};
    marks.milestones = array(marks.count());
    backend_.run(marks);
    return {shape_,        {group.offsets}, {marks.milestones},    {ids_.data()},
            {group.order}, false,           uint32_t(row_bytes()), kNodes};
  }

  void reduce(const ProductArgs& product) {
    run(FoldArgs{product, x_, x_, rows()}, Backend::fold_scratch_bytes(shape_));
    run(SampleArgs{product, x_, x_, array(kEntries)}, Backend::sample_scratch_bytes(shape_));

    SummaryArgs summary{product, 1 << kMax | 1 << kVariance, false, Combine::kMul, x_, x_, {}};
    summary.out[kMax] = rows(), summary.out[kVariance] = rows();
    run(summary, Backend::summarize_scratch_bytes(summary.summary_shape()));
    DenseArgs dense{summary};
    dense.shape = {1, 2, 8 * kEntries, 8 * kEntries, 1, 1, DType::kFloat32};
    dense.out[kMax] = array(2), dense.out[kVariance] = array(2);
    run(dense, Backend::dense_scratch_bytes(dense.summary_shape()));

    const Term term{Weight::kCentred, x_, x_};
    const Operand ids{ids_.data()};
    run(PullArgs{{product, x_, x_, rows()}, ids, Combine::kMul, term, product.row_bytes},
        Backend::pull_scratch_bytes(shape_));
    run(WeighArgs{shape_,
                  false,
                  ids,
                  ids,
                  product.order,
                  x_,
                  x_,
                  Combine::kMul,
                  1,
                  {term},
                  array(kEntries)},
        Backend::weigh_scratch_bytes(shape_, 1));
  }

  void attend(const ProductArgs& product) {
    for (const Sweep sweep : {Sweep::kForward, Sweep::kByReceiver, Sweep::kBySender}) {
      AttentionArgs args{product};
      args.key_features = args.value_features = shape_.features;
      args.key_row_bytes = args.value_row_bytes = row_bytes();
      args.score = Score::kDot, args.sweep = sweep, args.scale = args.kept_weight = {1, 1};
      args.own_keys = args.other_keys = args.own_values = args.other_values = x_;
      args.bias = args.receivers = x_;
      args.key_out = rows(), args.value_out = rows();
      if (sweep == Sweep::kByReceiver) args.bias_out = array(kEntries);
      run(args, Backend::attention_scratch_bytes(args.attention_shape()));
    }
  }

  // Each segment's sum of outer products, and each entry's row times its segment's matrix.
  void multiply(const ProductArgs& product) {
    const int64_t f = shape_.features, row = row_bytes();
    MatmulArgs args{{1, kNodes, kEntries, {f, f, 1}, kK, shape_.dtype}, false, product.offsets};
    args.a = {x_, product.order, kEntries, row, {4, 0, row}};
    args.b = {x_, product.order, kEntries, row, {0, 4, row}};
    args.out = {{rows(kNodes * f)}, {}, kNodes, f * row, {4, row, 0}};
    run(args, Backend::matmul_scratch_bytes(args.shape));

    args.shape = {1, kNodes, kEntries, {f, 1, f}, kN, shape_.dtype};
    args.a = {x_, {}, kNodes, f * row, {4, 0, row}};
    args.b = {x_, product.order, kEntries, row, {0, row, 4}, true};
    args.out = {{rows(kEntries)}, product.order, kEntries, row, {4, row, 0}};
    run(args, Backend::matmul_scratch_bytes(args.shape));
  }

  int64_t row_bytes() const { return shape_.features * sizeof(float); }

  static inline const auto ids_ = draw<int32_t>(kEntries, kNodes);
  static inline const auto numbers_ = draw<float>(12 * kEntries, 1);
  static inline const Operand x_{numbers_.data()};
  Backend backend_;
  ProductShape shape_;
  std::vector<std::vector<uint32_t>> arrays_;
};

int main() {
  for (const int64_t features : {1, 12}) {
    const Results alone({}, features);
    for (const int threads : {2, 16}) {
      Pool pool(threads);
      const Backend backend{{threads, [&](auto task) { pool.schedule(task); }}};
      // As in XLA, the callers are on the pool too, and may fill it.
      std::vector<std::promise<bool>> agrees(3);
      for (auto& each : agrees) {
        pool.schedule([&] { each.set_value(Results(backend, features) == alone); });
      }
      bool all_agree = true;
      for (auto& each : agrees) all_agree &= each.get_future().get();
      std::printf("%d threads, %d features: %s\n", threads, int(features),
                  all_agree ? "the same bits" : "DIFFERENT BITS");
      if (!all_agree) return 1;
    }
  }
}
