// What triage needs from the compiler to tell bugs apart. It is done before inlining, while each function is
// still the one in the source.
//
// A logger or a wrapper of memcpy ends many different bugs, and the mistake is in its caller. Such lines are
// marked with a DWARF discriminator, which survives inlining and linking, and which the symbolizer prints.
#pragma once

#include "compat.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/IR/CFG.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"

namespace frontier {

// fuzzer/findings/stacks.py has the same two numbers.
constexpr unsigned InWrapper = 0x2a6;          // in a short function with no branch
constexpr unsigned UnconditionalCall = 0x2a4;  // a call that its function makes on every path, or in a check
constexpr unsigned MostWrapperInstructions = 100, MostHelperBlocks = 64;

// Where a block goes on to if nothing throws and no sanitizer's check fails.
inline SmallVector<BasicBlock *, 2> usualSuccessors(BasicBlock &Block) {
  Instruction *End = Block.getTerminator();
  if (isa<InvokeInst>(End) || (isa<BranchInst>(End) && End->getMetadata("nosanitize")))
    return {End->getSuccessor(0)};
  return SmallVector<BasicBlock *, 2>(successors(&Block));
}

// The blocks that can be reached from the entry without passing through `Avoided`.
inline SmallSetVector<BasicBlock *, 16> reachedWithout(Function &F, BasicBlock *Avoided) {
  SmallSetVector<BasicBlock *, 16> Reached;
  if (Avoided != &F.getEntryBlock()) Reached.insert(&F.getEntryBlock());
  for (size_t Index = 0; Index < Reached.size(); Index++)
    for (BasicBlock *Next : usualSuccessors(*Reached[Index]))
      if (Next != Avoided) Reached.insert(Next);
  return Reached;
}

inline void markLine(Instruction &I, unsigned Mark) {
  if (DILocation *Place = I.getDebugLoc(); Place && !Place->getDiscriminator() && !isa<DbgInfoIntrinsic>(I))
    I.setDebugLoc(Place->cloneWithDiscriminator(Mark));
}

inline bool onlyDies(BasicBlock *Block) {
  for (unsigned Steps = 0; Steps < 4 && usualSuccessors(*Block).size() == 1; Steps++)
    Block = usualSuccessors(*Block)[0];
  return isa<UnreachableInst>(Block->getTerminator());
}

// Whether it has one branch, of which one side ends the program, and reads nothing but its variables before.
inline bool isCheck(Function &F, ArrayRef<BasicBlock *> Blocks) {
  auto Branches = [](BasicBlock *Block) { return usualSuccessors(*Block).size() > 1; };
  if (F.arg_empty() || count_if(Blocks, Branches) != 1) return false;
  BasicBlock *Test = *find_if(Blocks, Branches);
  auto ReadsMemory = [](Instruction &I) {
    auto *Load = dyn_cast<LoadInst>(&I);
    return Load && !isa<AllocaInst>(Load->getPointerOperand());
  };
  return any_of(usualSuccessors(*Test), onlyDies) && none_of(*Test, ReadsMemory);
}

inline void markHelperLines(Function &F) {
  auto Blocks = reachedWithout(F, nullptr);
  if (Blocks.size() > MostHelperBlocks) return;
  size_t Size = 0;
  for (BasicBlock *Block : Blocks)
    Size += count_if(*Block, [](Instruction &I) {
      return !I.getMetadata("nosanitize") && !isa<DbgInfoIntrinsic>(I) && !I.isLifetimeStartOrEnd();
    });
  auto Branches = [](BasicBlock *Block) { return usualSuccessors(*Block).size() > 1; };
  auto Ends = [](BasicBlock *Block) { return usualSuccessors(*Block).empty(); };
  if (Size <= MostWrapperInstructions && none_of(Blocks, Branches)) {
    for (Instruction &I : instructions(F)) markLine(I, InWrapper);
    return;
  }
  // A check of its argument, as in `if (!ok) abort()`, ends as many bugs as it has callers.
  if (Size <= MostWrapperInstructions && isCheck(F, Blocks.getArrayRef()))
    for (Instruction &I : instructions(F))
      if (isa<CallBase>(I)) markLine(I, UnconditionalCall);
  if (none_of(Blocks, Ends)) return;
  for (BasicBlock *Block : Blocks)
    if (none_of(reachedWithout(F, Block), Ends))
      for (Instruction &I : *Block)
        if (isa<CallBase>(I)) markLine(I, UnconditionalCall);
}

// The compiler would merge a function's calls of `abort` into one, with one address and no line.
inline void keepFatalCallsApart(Function &F) {
  for (Instruction &I : instructions(F))
    if (auto *Call = dyn_cast<CallBase>(&I); Call && Call->doesNotReturn())
      Call->addFnAttr(Attribute::NoMerge);
}

// Every sanitizer's runtime holds UBSan's handlers, so the symbols of a program do not show whether its code
// has the checks. This line in its .comment section does.
inline void noteUndefinedChecks(Module &M) {
  auto IsCheck = [](Function &F) {
    return F.getIntrinsicID() == Intrinsic::ubsantrap || hasPrefix(F.getName(), "__ubsan_handle_");
  };
  if (any_of(M, IsCheck))
    M.getOrInsertNamedMetadata("llvm.ident")
        ->addOperand(MDNode::get(M.getContext(), MDString::get(M.getContext(), "frontier-fuzzer: UBSan")));
}

}  // namespace frontier
