// Decisions that a program makes with no branch: which function it calls through a pointer, and which state a
// table takes it to. Each pair of a place and its result marks one of the module's *lookup counters*.
#pragma once

#include "llvm/Support/xxhash.h"
#include "probes.h"

namespace frontier {

// A state machine's table is indexed by two things, a state and a symbol. A table with one index, as for a
// CRC or a character's class, would only add noise.
inline bool isTransition(LoadInst &Load) {
  if (!Load.getType()->isIntegerTy() || Load.getType()->getIntegerBitWidth() > 32) return false;
  unsigned Indexes = 0;
  Value *Table = Load.getPointerOperand()->stripPointerCasts();
  for (GEPOperator *Element; (Element = dyn_cast<GEPOperator>(Table));
       Table = Element->getPointerOperand()->stripPointerCasts())
    for (Value *Index : Element->indices()) {
      while (isa<ZExtInst>(Index) || isa<SExtInst>(Index)) Index = cast<Instruction>(Index)->getOperand(0);
      auto *Sum = dyn_cast<BinaryOperator>(Index);
      bool OfTwo = Sum && (Sum->getOpcode() == Instruction::Add || Sum->getOpcode() == Instruction::Or) &&
                   !isa<Constant>(Sum->getOperand(1));
      Indexes += OfTwo + !isa<Constant>(Index);
    }
  auto *Global = dyn_cast<GlobalVariable>(Table);
  return Indexes >= 2 && Global && Global->isConstant();
}

inline SmallVector<Instruction *, 8> findLookups(Function &F) {
  SmallVector<Instruction *, 8> Found;
  for (Instruction &I : instructions(F)) {
    auto *Call = dyn_cast<CallBase>(&I);
    auto *Load = dyn_cast<LoadInst>(&I);
    if (!I.getMetadata("nosanitize") && ((Call && Call->isIndirectCall()) || (Load && isTransition(*Load))))
      Found.push_back(&I);
  }
  return Found;
}

inline void countLookups(ArrayRef<Instruction *> Lookups, Runtime &RT) {
  uint32_t Number = 0;
  for (Instruction *At : Lookups) {
    auto *Call = dyn_cast<CallBase>(At);
    Builder B(Call ? At : At->getNextNode());
    // An address's place in its page is the same in every process.
    Value *Result = Call ? B.CreateAnd(B.CreatePtrToInt(Call->getCalledOperand(), B.getInt32Ty()), 0xfff)
                         : B.CreateZExt(B.CreateFreeze(At), B.getInt32Ty());
    uint32_t Place = xxHash64(At->getFunction()->getName()) + 0x632be5ab * Number++;
    Value *Hash = B.CreateMul(B.CreateXor(Result, B.getInt32(Place)), B.getInt32(0x9e3779b1));
    Value *Slot = B.CreateZExt(B.CreateLShr(Hash, 32 - FF_LOOKUP_BITS), B.getInt64Ty());
    PointerType *Pointer = bytePointer(B.getContext());
    Constant *Spare = RT.variable("__ff_spare_lookups",
                                  Constant::getNullValue(ArrayType::get(B.getInt8Ty(), 1 << FF_LOOKUP_BITS)));
    Value *Counters =
        B.CreateLoad(Pointer, RT.variable("__ff_lookups", ConstantExpr::getPointerCast(Spare, Pointer)));
    B.CreateStore(B.getInt8(1), B.CreateGEP(B.getInt8Ty(), Counters, Slot));
  }
}

}  // namespace frontier
