// Fault sites: comparisons that the program does not make, of a value with the limit at which it would fault.
//
// Each is inserted as an `icmp` that nothing uses, so it is planned, cloned and traced like any comparison
// and leaves no code behind. Only AddressSanitizer's builds get them, since elsewhere the fault would pass
// unseen.
#pragma once

#include <optional>

#include "compat.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/GetElementPtrTypeIterator.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/Support/KnownBits.h"

namespace frontier {

// What a fault site's two operands are.
struct FaultForm {
  bool Bounded = false;   // cheap enough for the fast variant to measure
  uint32_t Stride = 0;    // not 0: the right one is an address, and the limit is how many of these fit there
  bool OfString = false;  // the left one is the address of a string, and the value is its length
};

constexpr const char *FaultMetadata = "frontier.fault";

inline std::optional<FaultForm> faultForm(const Instruction &I) {
  MDNode *Node = I.getMetadata(FaultMetadata);
  if (!Node) return {};
  uint64_t Packed = mdconst::extract<ConstantInt>(Node->getOperand(0))->getZExtValue();
  return FaultForm{bool(Packed & 1), uint32_t(Packed >> 2), bool(Packed & 2)};
}

class FaultSites {
 public:
  static void addTo(Function &F) {
    if (!F.hasFnAttribute(Attribute::SanitizeAddress)) return;
    FaultSites Adder(F);
    SmallVector<Instruction *, 64> Work;
    for (Instruction &I : instructions(F))
      if (!I.getMetadata("nosanitize")) Work.push_back(&I);
    for (Instruction *I : Work) Adder.visit(*I);
  }

 private:
  static constexpr uint64_t HugeAllocation = (1ull << 31) + 1;  // over the default of -m
  const DataLayout &Layout;
  IRBuilder<> B;
  DenseSet<std::pair<Value *, BasicBlock *>> Done;

  explicit FaultSites(Function &F) : Layout(F.getParent()->getDataLayout()), B(F.getContext()) {}

  Value *number(Value *V, bool Signed = false) {
    return V->getType()->isPointerTy() ? B.CreatePtrToInt(V, B.getInt64Ty())
                                       : B.CreateIntCast(V, B.getInt64Ty(), Signed);
  }

  void add(CmpInst::Predicate Test, Value *Left, Value *Right, FaultForm Form) {
    Instruction *Site = B.Insert(new ICmpInst(Test, Left, Right));
    Constant *Packed = B.getInt64(Form.Bounded | Form.OfString << 1 | uint64_t(Form.Stride) << 2);
    Site->setMetadata(FaultMetadata, MDNode::get(B.getContext(), ConstantAsMetadata::get(Packed)));
  }

  void addLimit(Value *Number, uint64_t Limit) {
    if (computeKnownBits(Number, Layout).getMaxValue().uge(Limit))
      add(CmpInst::ICMP_UGE, Number, B.getInt64(Limit), {true});
  }

  // The bytes from `Pointer` to the end of its variable, or 0 if the compiler cannot know.
  uint64_t fixedRoom(Value *Pointer) {
    int64_t Offset = 0;
    Value *Base = GetPointerBaseWithConstantOffset(Pointer, Offset, Layout);
    Type *T = nullptr;
    if (auto *Global = dyn_cast<GlobalVariable>(Base)) T = Global->getValueType();
    if (auto *Slot = dyn_cast<AllocaInst>(Base); Slot && !Slot->isArrayAllocation())
      T = Slot->getAllocatedType();
    uint64_t Size = T && T->isSized() ? Layout.getTypeAllocSize(T).getKnownMinValue() : 0;
    return Offset >= 0 && uint64_t(Offset) < Size ? Size - Offset : 0;
  }

  // `Index` counts elements of `Stride` bytes from `Base`.
  void addIndex(Value *Index, Value *Base, uint64_t Stride) {
    if (!Stride || Stride >= 1 << 24 || Base->getType()->getPointerAddressSpace()) return;
    if (uint64_t Room = fixedRoom(Base); Room >= Stride)
      addLimit(Index, Room / Stride);
    else
      add(CmpInst::ICMP_UGE, Index, number(Base), {false, uint32_t(Stride)});
  }

  void addAccess(Value *Pointer, bool Writes) {
    Value *Start = Pointer->stripInBoundsConstantOffsets();
    if (!Done.insert({Start, B.GetInsertBlock()}).second) return;
    if (auto *Element = dyn_cast<GetElementPtrInst>(Start)) return addElement(*Element);
    // A pointer that walks through a buffer. One that reads mostly stops at a terminator.
    SmallVector<const Value *, 2> Objects;
    if (Writes && isa<PHINode>(Start)) getUnderlyingObjects(Start, Objects);
    if (Objects.size() != 1 || !Objects[0]->getType()->isPointerTy()) return;
    Value *Base = const_cast<Value *>(Objects[0]);
    addIndex(B.CreateSub(number(Pointer), number(Base)), Base, 1);
  }

  void addElement(GetElementPtrInst &Element) {
    Type *Outer = nullptr;
    for (auto Step = gep_type_begin(Element); Step != gep_type_end(Element);
         Outer = Step++.getIndexedType()) {
      Value *Index = Step.getOperand();
      if (isa<Constant>(Index) || !Index->getType()->isIntegerTy()) continue;
      uint64_t Stride = Layout.getTypeAllocSize(Step.getIndexedType()).getKnownMinValue();
      // An array of one element, or of none, stands for a longer one at the end of a struct.
      if (Outer && Outer->isArrayTy() && Outer->getArrayNumElements() > 1)
        addLimit(number(Index, true), Outer->getArrayNumElements());
      else if (!Outer)
        addIndex(number(Index, true), Element.getPointerOperand(), Stride);
    }
  }

  void addCopy(Value *Length, Value *Buffer) {
    if (isa<Constant>(Length) || !Length->getType()->isIntegerTy() || !Buffer->getType()->isPointerTy())
      return;
    // A copy may fill its room, so it is the last byte's index that counts.
    Value *Last = B.CreateBinaryIntrinsic(Intrinsic::usub_sat, number(Length), B.getInt64(1));
    addIndex(Last, Buffer, 1);
  }

  // For a size of `a * b` in 32 bits, the limit of each factor is where the product wraps around.
  void addSize(Value *Size) {
    if (isa<Constant>(Size) || !Size->getType()->isIntegerTy()) return;
    add(CmpInst::ICMP_UGE, number(Size), B.getInt64(HugeAllocation), {});
    auto *Step = dyn_cast<Instruction>(Size);
    while (Step && (isa<ZExtInst>(Step) || isa<SExtInst>(Step) || Step->getOpcode() == Instruction::Add))
      Step = dyn_cast<Instruction>(Step->getOperand(0));
    if (!Step || !Step->getType()->isIntegerTy(32)) return;
    bool Shifts = Step->getOpcode() == Instruction::Shl && isa<ConstantInt>(Step->getOperand(1));
    if (!Shifts && Step->getOpcode() != Instruction::Mul) return;
    Value *Factors[] = {number(Step->getOperand(0)), number(Step->getOperand(1))};
    if (Shifts) Factors[1] = B.CreateShl(B.getInt64(1), Factors[1]);
    for (unsigned Which : {0, 1})
      if (!isa<Constant>(Factors[Which])) {
        Value *Other = B.CreateBinaryIntrinsic(Intrinsic::umax, Factors[!Which], B.getInt64(1));
        add(CmpInst::ICMP_UGE, Factors[Which],
            B.CreateAdd(B.CreateUDiv(B.getInt64(~0u), Other), B.getInt64(1)), {});
      }
  }

  void addCall(CallBase &Call) {
    if (auto *Fill = dyn_cast<MemIntrinsic>(&Call)) {
      addCopy(Fill->getLength(), Fill->getRawDest());
      if (auto *Copy = dyn_cast<MemTransferInst>(Fill)) addCopy(Copy->getLength(), Copy->getRawSource());
      return;
    }
    Function *Callee = Call.getCalledFunction();
    if (!Callee || !Call.arg_size()) return;
    auto IsOneOf = [&](std::initializer_list<StringRef> Names) {
      return is_contained(Names, Callee->getName());
    };
    auto Argument = [&](unsigned Number) {
      return Call.getArgOperand(std::min(Number, Call.arg_size() - 1));
    };
    if (IsOneOf({"malloc", "_Znam", "_Znwm"})) addSize(Argument(0));
    if (IsOneOf({"realloc"})) addSize(Argument(1));
    if (IsOneOf({"memcpy", "memmove", "memset", "strncpy"})) addCopy(Argument(2), Argument(0));
    if (IsOneOf({"read"})) addCopy(Argument(2), Argument(1));
    if (IsOneOf({"fread"})) addCopy(Argument(isa<Constant>(Argument(1)) ? 2 : 1), Argument(0));
    if (IsOneOf({"strcpy", "stpcpy", "strcat", "sprintf", "vsprintf"}) && isa<CallInst>(Call) &&
        !Call.isMustTailCall() && Argument(0)->getType()->isPointerTy()) {
      B.SetInsertPoint(Call.getNextNode());  // what it wrote can be measured only afterwards
      add(CmpInst::ICMP_UGE, number(Argument(0)), number(Argument(0)), {false, 1, true});
    }
  }

  void visit(Instruction &I) {
    if (isa<PHINode>(I) || I.isEHPad()) return;
    B.SetInsertPoint(&I);
    if (auto *Call = dyn_cast<CallBase>(&I)) addCall(*Call);
    if (Value *Pointer = getLoadStorePointerOperand(&I)) addAccess(Pointer, isa<StoreInst>(I));
    if (!I.isIntDivRem() || !I.getType()->isIntegerTy() || I.getType()->getIntegerBitWidth() > 64) return;
    if (Value *Divisor = I.getOperand(1); !computeKnownBits(Divisor, Layout).isNonZero())
      add(CmpInst::ICMP_EQ, Divisor, Constant::getNullValue(I.getType()), {true});
  }
};

}  // namespace frontier
