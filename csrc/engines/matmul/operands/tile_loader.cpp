#include "engines/matmul/operands/tile_loader.h"

namespace torch_vk::matmul {

TileLoader::TileLoader(const View& view, const KeyedLayout& layout, const Tile& tile, const Intake& intake,
                       const Crew& crew, Beyond beyond)
    : packs_(view, layout, tile.batch, tile.all_lines, intake.width, intake.along_k),
      tile_(tile),
      intake_(intake),
      beyond_(beyond),
      shares_lines_(!intake.threads_along_k && crew.size % (tile.lines / intake.cell_lines()) == 0) {
  const int count = tile.lines / intake.cell_lines() * (tile.depth / intake.cell_terms());
  for (int dealt = 0; dealt < count; dealt += crew.size) {
    Cell& cell = cells_.emplace_back(deal(crew, dealt));
    if (count - dealt < crew.size) cell.needed = crew.member < literal(count - dealt);
    for (int layer = 0; layer < intake.stack; ++layer) {
      cell.layers.push_back(packs_.cell(tile.first_line + cell.line, cell.k + literal(layer)));
      cell.packs.push_back(packs_.new_pack());
    }
  }
}

// This thread's cell, after so many have been dealt.
TileLoader::Cell TileLoader::deal(const Crew& crew, int dealt) const {
  const int run =
      intake_.threads_along_k ? tile_.depth / intake_.cell_terms() : tile_.lines / intake_.cell_lines();
  Value slow;
  Value fast;
  if (std::has_single_bit<unsigned>(run)) {
    // Split so that a driver sees what the thread's cells share.
    std::tie(slow, fast) = split_bits(crew.member, run);
    slow = slow + literal(dealt / run);
    fast = fast + literal(dealt % run);
  } else {
    const Value number = crew.member + literal(dealt);
    slow = convert(convert(number, c10::kUInt32) / literal(run), c10::kInt);
    fast = number - slow * literal(run);
  }
  return {(intake_.threads_along_k ? slow : fast) * literal(intake_.cell_lines()),
          (intake_.threads_along_k ? fast : slow) * literal(intake_.cell_terms())};
}

void TileLoader::scale_to_halves(bool saves_registers, c10::function_ref<Value(Value line)> factor_of) {
  const ScalarType held = saves_registers ? c10::kBFloat16 : c10::kFloat;
  factors_in_pack_ = std::min(pack_width(held), intake_.cell_lines());
  for (Cell& cell : cells_) {
    if (shares_lines_ && &cell != &cells_.front()) {
      cell.factors = cells_.front().factors;
      continue;
    }
    for (int first = 0; first < intake_.cell_lines(); first += factors_in_pack_) {
      cell.factors.emplace_back(held).fill(factors_in_pack_, [&](int i) {
        return factor_of(minimum(tile_.first_line + cell.line + literal(first + i), tile_.all_lines - 1));
      });
    }
  }
}

void TileLoader::each_cell(c10::function_ref<void(const Cell&)> body) const {
  for (const Cell& cell : cells_) cell.needed.defined() ? when(cell.needed, [&] { body(cell); }) : body(cell);
}

void TileLoader::fetch(Value first_k, Value end, Value buffer) const {
  each_cell([&](const Cell& cell) {
    const Value own_end =
        beyond_ == kZeros ? select(cell.line < tile_.all_lines - tile_.first_line, end, 0) : end;
    for (size_t i = 0; i < cell.layers.size(); ++i)
      packs_.load(cell.layers[i], first_k, own_end, buffer, cell.packs[i]);
  });
}

void TileLoader::unload(Put put) const {
  each_cell([&](const Cell& cell) {
    if (cell.factors.empty()) return put(cell.line, cell.k, cell.packs);
    std::vector<Pack> halves;
    for (const Pack& pack : cell.packs) {
      halves.emplace_back(c10::kHalf).fill(intake_.width, [&](int i) {
        const int line = intake_.along_k ? 0 : i;
        return pack[literal(i)] * cell.factors[line / factors_in_pack_][literal(line % factors_in_pack_)];
      });
    }
    put(cell.line, cell.k, halves);
  });
}

}  // namespace torch_vk::matmul
