// Emits the instructions that record a variant's findings. The runtime's side is runtime/runtime.h.
#pragma once

#include <functional>

#include "llvm/IR/MDBuilder.h"
#include "llvm/IR/Module.h"
#include "plan.h"

namespace frontier {

// Finds a plan's instruction in the body that is being instrumented: the original or one of its clones.
using Mapping = std::function<Instruction *(Instruction *)>;

// Marks all that it inserts, so that sanitizers leave our loads and stores alone.
class Builder : public IRBuilder<ConstantFolder, IRBuilderCallbackInserter> {
 public:
  explicit Builder(Instruction *Before)
      : IRBuilder(Before->getContext(), ConstantFolder(), IRBuilderCallbackInserter([](Instruction *I) {
                    if (!isa<CallBase>(I) && !isa<PHINode>(I))
                      I->setMetadata("nosanitize", MDNode::get(I->getContext(), {}));
                  })) {
    moveTo(Before);
  }

  void moveTo(Instruction *Before) {
    SetInsertPoint(Before);
    if (DISubprogram *Info = Before->getFunction()->getSubprogram(); Info && !getCurrentDebugLocation())
      SetCurrentDebugLocation(DILocation::get(getContext(), 0, 0, Info));
  }

  // Continues inside a new block that runs only if `Condition` holds.
  void enterRarely(Value *Condition) {
    MDNode *Weights = MDBuilder(getContext()).createBranchWeights(1, 1000);
    moveTo(SplitBlockAndInsertIfThen(Condition, &*GetInsertPoint(), false, Weights));
  }
};

// The first place in a function after its fixed stack slots, which must stay in the entry block.
inline Instruction *afterStackSlots(Function &F) {
  Instruction *First = nullptr;
  for (Instruction &I : make_early_inc_range(F.getEntryBlock())) {
    auto *Slot = dyn_cast<AllocaInst>(&I);
    if (!Slot || !Slot->isStaticAlloca()) {
      if (!First) First = &I;
    } else if (First) {
      Slot->moveBefore(*First->getParent(), First->getIterator());
    }
  }
  return First;
}

// The runtime's names as one module sees them. Variables are weak definitions and hooks are weak references
// that only a fuzzed process calls, so an instrumented object also links without the runtime.
class Runtime {
 public:
  explicit Runtime(Module &Subject) : M(Subject) {}

  GlobalVariable *variable(StringRef Name, Constant *Initial) {
    if (GlobalVariable *Known = M.getNamedGlobal(Name)) return Known;
    auto *Made = new GlobalVariable(M, Initial->getType(), false, GlobalValue::WeakAnyLinkage, Initial, Name);
    Made->setVisibility(GlobalValue::HiddenVisibility);
    return Made;
  }

  Function *hook(StringRef Name, ArrayRef<Value *> Arguments) {
    if (Function *Known = M.getFunction(Name)) return Known;
    SmallVector<Type *, 6> Types;
    for (Value *Argument : Arguments) Types.push_back(Argument->getType());
    auto *Made = Function::Create(FunctionType::get(Type::getVoidTy(M.getContext()), Types, false),
                                  GlobalValue::ExternalWeakLinkage, Name, M);
    Made->setVisibility(GlobalValue::HiddenVisibility);
    Made->setDoesNotThrow();
    return Made;
  }

  void call(Builder &B, StringRef Name, ArrayRef<Value *> Arguments) {
    B.CreateCall(hook(Name, Arguments), Arguments);
  }

  Value *variant(Builder &B) {
    return B.CreateLoad(B.getInt8Ty(), variable("__ff_variant", B.getInt8(FF_FAST)));
  }

 private:
  Module &M;
};

class Probes {
 public:
  GlobalVariable *Descriptor;  // struct ff_function

  Probes(const Plan &Planned, Runtime &Names, uint64_t Key, Constant *Scratch) : P(Planned), RT(Names) {
    Module &M = *P.F.getParent();
    IRBuilder<> B(M.getContext());
    Pointer = bytePointer(M.getContext());
    auto *BoundsType = ArrayType::get(B.getInt64Ty(), std::max<size_t>(P.Sites.size(), 1));
    Bounds = new GlobalVariable(M, BoundsType, false, GlobalValue::PrivateLinkage,
                                Constant::getNullValue(BoundsType), "__ff_distance_bounds");
    Constant *Fields =
        ConstantStruct::getAnon({Scratch, Scratch, ConstantExpr::getPointerCast(Bounds, Pointer),
                                 Constant::getNullValue(Pointer), B.getInt64(Key), B.getInt32(P.Counters),
                                 B.getInt32(P.Edges.size()), B.getInt32(P.Sites.size()), B.getInt32(0)});
    Descriptor =
        new GlobalVariable(M, Fields->getType(), false, GlobalValue::PrivateLinkage, Fields, "__ff_function");
    Descriptor->setSection("ff_functions");
    for (GlobalVariable *Global : {Bounds, Descriptor}) {
      Global->setAlignment(Align(8));
      Global->setExternallyInitialized(true);
      Global->setComdat(P.F.getComdat());
    }
  }

  // Edges go in before comparisons: those split blocks, after which a terminator no longer names its block.
  void addEdges(Function &Body, const Mapping &Map, ff_variant Variant) {
    Builder B(afterStackSlots(Body));
    Value *Base = field(B, Variant == FF_FAST ? CountersField : EdgesField);
    for (uint32_t Index = 0; Index < P.Edges.size(); Index++) {
      uint32_t Slot = Variant == FF_FAST ? P.Edges[Index].Counter : Index;
      if (Slot == None32) continue;
      Instruction *At = Map(P.Edges[Index].At);
      Value *Offset = B.getInt64(Slot);
      if (!At->isTerminator()) {
        B.moveTo(At);
        Offset = B.CreateAdd(Offset, B.CreateZExt(B.CreateFreeze(At->getOperand(0)), B.getInt64Ty()));
        Index++;
      } else if (At->getParent() == &Body.getEntryBlock()) {
        B.moveTo(cast<Instruction>(Base)->getNextNode());
      } else {
        B.moveTo(&*At->getParent()->getFirstInsertionPt());
      }
      Value *Cell = B.CreateGEP(B.getInt8Ty(), Base, Offset);
      Value *One = B.getInt8(1);
      B.CreateStore(Variant == FF_FAST ? B.CreateAdd(B.CreateLoad(B.getInt8Ty(), Cell), One) : One, Cell);
    }
  }

  // Each cmp site has a distance bound: the smallest branch distance so far, or 0 once both sides are
  // covered, which leaves one test as its only cost. Measuring makes no call, so a leaf stays a leaf.
  void addDistanceBounds() {
    for (uint32_t Index = 0; Index < P.Sites.size(); Index++) {
      const Site &S = P.Sites[Index];
      if (!(S.Flags & (FF_SITE_BOUNDED | FF_SITE_BYPASSABLE))) continue;
      Value *Left = S.At->getOperand(S.Left), *Right = S.At->getOperand(S.Right);
      BasicBlock *Head = S.At->getParent();
      Builder B(S.At);
      Value *Bound = B.CreateConstInBoundsGEP2_64(Bounds->getValueType(), Bounds, 0, Index);
      Value *Best = B.CreateLoad(B.getInt64Ty(), Bound);
      B.enterRarely(B.CreateIsNotNull(Best));
      Instruction *Rejoin = &*B.GetInsertPoint();
      Value *Distance = distance(B, S, B.CreateFreeze(Left), B.CreateFreeze(Right));
      Value *Closer = B.CreateICmpULT(Distance, Best), *Effective = nullptr;
      if (S.Flags & FF_SITE_BYPASSABLE) {
        Value *Bypassed = B.CreateICmpEQ(Best, B.getInt64(~0ull));
        // Not through our builder: MemorySanitizer must follow the operand to its comparison.
        Effective = IRBuilder<>(Rejoin).CreateSelect(Bypassed, Left, Right);
        Closer = B.CreateAnd(Closer, B.CreateNot(Bypassed));
      }
      B.enterRarely(Closer);
      B.CreateStore(Distance, Bound);
      Value *Shared = castPointer(B, field(B, SharedBoundsField), B.getInt64Ty());
      B.CreateStore(Distance, B.CreateConstGEP1_64(B.getInt64Ty(), Shared, Index));
      B.CreateStore(B.getInt8(1),
                    B.CreateLoad(Pointer, RT.variable("__ff_closer", Constant::getNullValue(Pointer))));
      if (!Effective) continue;
      B.moveTo(S.At);
      PHINode *Operand = B.CreatePHI(Right->getType(), 2);
      Operand->addIncoming(Right, Head);
      Operand->addIncoming(Effective, Rejoin->getParent());
      S.At->setOperand(S.Right, Operand);
    }
  }

  // `Guarded` is for a body that also runs when no trace is wanted.
  void addTraces(const Mapping &Map, bool Guarded) {
    for (uint32_t Index = 0; Index < P.Sites.size(); Index++) {
      const Site &S = P.Sites[Index];
      if (Guarded && S.Flags & FF_SITE_FAULT && !(S.Flags & FF_SITE_BOUNDED)) continue;
      Instruction *At = Map(S.At);
      Builder B(At);
      if (Guarded) B.enterRarely(B.CreateICmpEQ(RT.variant(B), B.getInt8(FF_TRACE)));
      Value *Self = B.CreatePointerCast(Descriptor, Pointer), *Number = B.getInt32(Index);
      Value *Left = At->getOperand(S.Left);
      Value *Right =
          S.Kind == FF_SITE_SWITCH ? Constant::getNullValue(Left->getType()) : At->getOperand(S.Right);
      if (S.Flags & FF_SITE_FAULT) {
        unsigned Form =
            S.Flags & FF_SITE_ORDERED ? S.Fault.OfString ? FF_FAULT_STRING : FF_FAULT_LIMIT : FF_FAULT_ZERO;
        RT.call(B, "__ff_trace_fault",
                {Self, Number, bits(B, Left), bits(B, Right), B.getInt32(S.Fault.Stride), B.getInt32(Form)});
        continue;
      }
      if (S.Kind <= FF_SITE_SWITCH) {
        RT.call(B, "__ff_trace_numbers", {Self, Number, bits(B, Left), bits(B, Right)});
        // A bypassed test passes here too, so that what lies behind it can be traced.
        if (S.Flags & FF_SITE_BYPASSABLE && !Guarded) {
          Value *Bound = B.CreateConstInBoundsGEP2_64(Bounds->getValueType(), Bounds, 0, Index);
          Value *Bypassed = B.CreateICmpEQ(B.CreateLoad(B.getInt64Ty(), Bound), B.getInt64(~0ull));
          At->setOperand(S.Right, B.CreateSelect(Bypassed, Left, Right));
        }
        continue;
      }
      Value *Length = S.Bytes        ? B.getInt64(S.Bytes)
                      : S.Length < 0 ? B.getInt64(~0ull)
                                     : B.CreateZExtOrTrunc(At->getOperand(S.Length), B.getInt64Ty());
      RT.call(B, "__ff_trace_bytes",
              {Self, Number, address(B, At, S.Left), address(B, At, S.Right), Length, B.getInt32(S.Kind)});
    }
  }

 private:
  enum Field { CountersField, EdgesField, BoundsField, SharedBoundsField };

  const Plan &P;
  Runtime &RT;
  PointerType *Pointer;
  GlobalVariable *Bounds;

  Value *field(Builder &B, Field Which) {
    return B.CreateLoad(Pointer, B.CreateStructGEP(Descriptor->getValueType(), Descriptor, Which));
  }

  static Value *bits(Builder &B, Value *Number) {
    Value *Whole =
        B.CreateBitCast(B.CreateFreeze(Number), B.getIntNTy(Number->getType()->getScalarSizeInBits()));
    return B.CreateZExt(Whole, B.getInt64Ty());
  }

  // The characters of an argument that is a std::string, or null if it is none.
  Value *characters(Builder &B, CallBase &Call, unsigned Argument) {
    StringRef Name = directCallee(Call)->getName();
    bool IsLibcxx = Name.contains("St3__1");
    if (!Name.contains("basic_stringIc") ||
        Call.getParamDereferenceableBytes(Argument) != (IsLibcxx ? 24 : 32))
      return nullptr;
    Value *Object = B.CreatePointerCast(Call.getArgOperand(Argument), Pointer);
    auto Word = [&](unsigned Offset) {
      return B.CreateLoad(Pointer,
                          castPointer(B, B.CreateConstGEP1_32(B.getInt8Ty(), Object, Offset), Pointer));
    };
    if (!IsLibcxx) return Word(0);
    Value *IsLong = B.CreateTrunc(B.CreateLoad(B.getInt8Ty(), Object), B.getInt1Ty());
    return B.CreateSelect(IsLong, Word(16), B.CreateConstGEP1_32(B.getInt8Ty(), Object, 1));
  }

  // Numbers wider than 64 bits are traced as memory.
  Value *address(Builder &B, Instruction *At, unsigned Number) {
    Value *Operand = At->getOperand(Number);
    if (Operand->getType()->isPointerTy()) {
      Value *Text = characters(B, *cast<CallBase>(At), Number);
      return Text ? Text : B.CreatePointerCast(Operand, Pointer);
    }
    Operand = B.CreateBitCast(Operand, B.getIntNTy(Operand->getType()->getScalarSizeInBits()));
    Type *Wide = B.getIntNTy(alignTo(Operand->getType()->getIntegerBitWidth(), 8));
    Value *Slot = Builder(&B.GetInsertBlock()->getParent()->getEntryBlock().front()).CreateAlloca(Wide);
    B.CreateStore(B.CreateZExt(Operand, Wide), Slot);
    return B.CreatePointerCast(Slot, Pointer);
  }

  // Must agree with ff_distance in native/trace.c.
  static Value *distance(Builder &B, const Site &S, Value *Left, Value *Right) {
    if (S.Kind == FF_SITE_FLOAT) {
      Value *Gap = B.CreateFSub(B.CreateFPExt(Left, B.getDoubleTy()), B.CreateFPExt(Right, B.getDoubleTy()));
      return B.CreateAnd(B.CreateBitCast(Gap, B.getInt64Ty()), ~0ull >> 1);
    }
    if (S.Flags & FF_SITE_FAULT && S.Flags & FF_SITE_ORDERED)
      return B.CreateBinaryIntrinsic(Intrinsic::usub_sat, Right, Left);
    Value *Up = B.CreateSub(Right, Left), *Down = B.CreateSub(Left, Right);
    Value *Below = !(S.Flags & FF_SITE_ORDERED) ? B.CreateICmpULT(Up, Down)
                   : S.Flags & FF_SITE_SIGNED   ? B.CreateICmpSLT(Left, Right)
                                                : B.CreateICmpULT(Left, Right);
    return B.CreateZExt(B.CreateSelect(Below, Up, Down), B.getInt64Ty());
  }
};

}  // namespace frontier
