// The numbers that only speed depends on, with defaults for each class of device. Some set the order of a
// sum, so none is ever timed; candidates.h has those that are.
#pragma once

#include "launch/launch.h"

namespace torch_vk::tune {

// As they are for a discrete GPU.
struct Heuristics {
  // What occupies the device.
  int64_t tiles_to_fill = 128;           // of a matrix product
  int64_t tiles_to_balance = 384;        // so many that a last round of few matters little
  int64_t sweeps_to_fill = 256;          // workgroups of attention
  int64_t narrow_sweeps_to_fill = 1024;  // of its smaller ones, for few queries
  int64_t threads_to_fill = 1 << 16;
  int64_t rows_to_fill = 1 << 14;

  // Below this many elements one general kernel serves all layouts, since compiling costs more than it saves.
  int64_t least_specialized = 4096;
  int map_threads = 128;
  double most_unrolled_cost = 1200;  // of the formula over one pack: a norm and an activation

  // Reductions and scans, in elements for each thread.
  int64_t least_per_thread = 32;
  int64_t most_per_thread = 256;
  int64_t most_scattered = 1 << 20;  // in all, of few rows that teams read across memory, to save a stage
  int64_t scan_length = 32;
  int64_t scan_run = 8;  // neighbours that a member of a team scans in each round
  int64_t steps_per_member = 4;
  int team_threads = 128;
  int held_bytes = 256;           // of a row, in one thread
  int64_t longest_row = 1 << 14;  // that one team takes; if rows fill the device, longest_of_many_rows
  int64_t longest_of_many_rows = 1 << 20;

  // Reductions over lists of tensors.
  int64_t list_team = 128;
  int64_t list_job_length = 4096;

  // Matrix products.
  int64_t least_split_depth = 2048;  // a shorter sum is not cut just to occupy the device
  int64_t least_part = 512;
  int64_t least_balancing_part = 2048;
  int sum_bytes = 256;          // of the sums that one thread holds, until timing finds better
  int unit_sum_bytes = 512;     // likewise, on matrix units
  int64_t most_tiny_side = 12;  // of a result whose elements each get a thread
  int most_vectors = 8;
  int most_vectors_off_units = 32;   // where the matrix units do not take the dtype as it is
  int64_t least_thin_depth = 512;    // for more than most_vectors
  int64_t least_thin_matrix = 1024;  // elements
  int members_along_k = 32;          // threads that share a line of a thin product
  int members_across_k = 16;
  int64_t least_residue_side = 64;
  int64_t least_native_residue_side = 1024;  // where float64 is native, but slow
  int64_t least_residue_terms = 1 << 21;
  int64_t least_halved_side = 64;    // of a float32 product that may go to the matrix units
  int64_t least_uses_to_turn = 128;  // of each element of a convolution's factor
  int depthwise_strip = 4;           // neighbouring results in one thread

  // Attention, in keys or queries.
  int64_t least_sweep = 256;
  int64_t least_decoding_sweep = 64;

  // Timing, in multiply-adds.
  double heavy_work = 1 << 28;  // less than this is not worth timing
  double trial_work = 1LL << 34;
  double tuning_seconds = 1;
};

// The same for every class.
constexpr int kPlainThreads = 128;  // of a workgroup whose threads share nothing
constexpr int kCellThreads = 64;
constexpr int kScratchThreads = 256;
constexpr int64_t kMostScratchBytes = 32 << 10;  // of a workgroup
constexpr int kListElements = 8;                 // for each thread, in a pointwise operator over lists
constexpr int64_t kFirstRun = 32;                // of a sort on a software renderer
constexpr int64_t kMergedPerThread = 16;
constexpr int64_t kMostToTryAll = 32;    // test elements of `isin`; more are sorted
constexpr int64_t kLargePart = 1 << 16;  // of `cat`, which pays for a launch that moves 16 bytes at a time
constexpr int64_t kLeastForButterflies = 256;  // a shorter FFT does not repay their compilation
constexpr int64_t kPanel = 32;                 // columns that a factorization finishes between two products
constexpr int64_t kWidePanel = 128;            // of panels, after which one deep product updates the rest
constexpr int kSlice = 16;  // elements of a column that one team takes, in a reduction to bands
constexpr int64_t kMostReducedAspect = 2;        // a taller matrix goes through QR before its SVD
constexpr int64_t kLargestRotated = 4;           // side of a matrix whose spectrum one thread finds
constexpr int64_t kLargestGeneralSpectrum = 32;  // likewise, if it is not Hermitian
constexpr int64_t kLongestReflectedAtOnce = 8192;
constexpr int64_t kLargestSubstitution = 32;  // a larger triangular system is cut in two

const Heuristics& heuristics(const Launch& launch);

}  // namespace torch_vk::tune
