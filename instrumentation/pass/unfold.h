// Takes apart conditions that the optimiser merged, so that each comparison has its own operands and branch.
#pragma once

#include "compat.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/PatternMatch.h"

namespace frontier {

// `stored == ~crc` arrives as `(stored ^ crc) == -1`, in which neither operand is in the input.
inline void unfoldEquality(ICmpInst &Compare) {
  using namespace PatternMatch;
  auto *Fixed = dyn_cast<ConstantInt>(Compare.getOperand(1));
  auto *Mixed = dyn_cast<BinaryOperator>(Compare.getOperand(0));
  if (!Compare.isEquality() || !Fixed || !Mixed || !Mixed->hasOneUse() || Fixed->getBitWidth() < 16) return;
  Value *A = Mixed->getOperand(0), *B = Mixed->getOperand(1);
  if (Mixed->getOpcode() != Instruction::Xor || isa<Constant>(A) || isa<Constant>(B)) return;
  // The constant goes back on the computed side, which is the one that ends a loop or a call.
  auto IsComputed = [](Value *V) {
    return isa<PHINode>(V) || isa<CallBase>(V) || match(V, m_Xor(m_Value(), m_Value()));
  };
  if (IsComputed(A) && !IsComputed(B)) std::swap(A, B);
  Compare.setOperand(0, A);
  Compare.setOperand(1, IRBuilder<>(&Compare).CreateXor(B, Fixed));
  Mixed->eraseFromParent();
}

// Turns a branch on `a && b` or `a || b` into two. Returns the new one, which tests `b`.
inline BranchInst *splitCondition(BranchInst &Jump) {
  using namespace PatternMatch;
  if (!Jump.isConditional() || Jump.getMetadata("nosanitize") || Jump.getSuccessor(0) == Jump.getSuccessor(1))
    return nullptr;
  Value *First, *Second;
  auto *Both = dyn_cast<Instruction>(Jump.getCondition());
  if (!Both || Both->getMetadata("nosanitize")) return nullptr;
  bool IsAnd = match(Both, m_LogicalAnd(m_Value(First), m_Value(Second)));
  if (!IsAnd && !match(Both, m_LogicalOr(m_Value(First), m_Value(Second)))) return nullptr;
  BasicBlock *Head = Jump.getParent(), *Onward = Jump.getSuccessor(!IsAnd),
             *Shortcut = Jump.getSuccessor(IsAnd);
  BasicBlock *Tail = BasicBlock::Create(Head->getContext(), "", Head->getParent(), Head->getNextNode());
  IRBuilder<> Builder(Tail);
  Builder.SetCurrentDebugLocation(Jump.getDebugLoc());
  BranchInst *Next = Builder.CreateCondBr(Second, Jump.getSuccessor(0), Jump.getSuccessor(1));
  Onward->replacePhiUsesWith(Head, Tail);
  for (PHINode &Merge : Shortcut->phis()) Merge.addIncoming(Merge.getIncomingValueForBlock(Head), Tail);
  Jump.setCondition(First);
  Jump.setSuccessor(!IsAnd, Tail);
  if (Both->use_empty()) Both->eraseFromParent();
  // Its operands are then recorded only when it decides something.
  if (auto *Test = dyn_cast<CmpInst>(Second); Test && Test->hasOneUse())
    Test->moveBefore(*Tail, Next->getIterator());
  return Next;
}

inline void unfold(Function &F) {
  SmallVector<BranchInst *, 32> Jumps;
  SmallVector<ICmpInst *, 32> Compares;
  for (Instruction &I : instructions(F)) {
    if (auto *Jump = dyn_cast<BranchInst>(&I)) Jumps.push_back(Jump);
    if (auto *Compare = dyn_cast<ICmpInst>(&I)) Compares.push_back(Compare);
  }
  for (ICmpInst *Compare : Compares) unfoldEquality(*Compare);
  // MemorySanitizer lets `false & uninitialised` pass, but would report a branch on the second half.
  if (F.hasFnAttribute(Attribute::SanitizeMemory)) return;
  while (!Jumps.empty()) {
    BranchInst *Jump = Jumps.pop_back_val();
    if (BranchInst *Next = splitCondition(*Jump)) Jumps.append({Jump, Next});
  }
}

}  // namespace frontier
