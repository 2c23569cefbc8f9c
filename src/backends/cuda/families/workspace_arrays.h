// Arrays between two calls of one proposal. Programs and tactics see one as a buffer of a copy of the region,
// and the finished calls are then pointed at the workspace.
#pragma once

#include "backends/cuda/family.h"
#include "compiler/layout.h"

namespace kiln::cuda {

/// Adds a buffer to `region` for an array of that type.
Strided add_scratch_array(Region& region, const Type& type, const Layout& layout);

/// Gives the array a place after the workspace that the proposal has already.
void move_to_workspace(Proposal& proposal, const Region& region, const Strided& array);

/// A program over `shape` that only gives the elements of `array`.
Program loading(const Region& region, const Strided& array, const Shape& shape);

/// A program that stores the result of `program` in `array`.
Program storing(Program program, const Strided& array);

/// The calls of one and then those of the other, which may use the same workspace.
Proposal in_sequence(Proposal first, Proposal second);

/// What `tactics` propose once a map has stored the region's first operand in that layout.
std::vector<Proposal> with_stored_operand(const Problem& problem, const Layout& layout,
                                          const std::vector<Tactic>& tactics);

/// What `tactics` propose if they store the anchor's result in that layout, and a map then runs the epilogue.
std::vector<Proposal> with_stored_result(const Problem& problem, const Layout& layout,
                                         const std::vector<Tactic>& tactics);

}  // namespace kiln::cuda
