// What to record in one function: its edges, comparisons and branches. Every variant follows the same plan.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "../sites.h"
#include "compat.h"
#include "faults.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Analysis/PostDominators.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"
#include "llvm/Transforms/Utils/Local.h"
#include "unfold.h"

namespace frontier {

constexpr uint32_t None32 = ~0u;

// A basic block, or one side of a select or of a condition used as a number. Critical edges are split first,
// so a block stands for an edge.
struct Edge {
  Instruction *At;   // the block's terminator, or the select
  uint32_t Counter;  // in the fast variant; None32 where the neighbours' counters imply this edge
};

struct Site {
  Instruction *At;
  ff_site_kind Kind;
  unsigned Bytes = 0, Flags = 0;
  unsigned Left = 0, Right = 1;  // operand numbers, with a constant on the right
  int Length = -1;               // the operand that limits a memory or string comparison
  FaultForm Fault = {};
};

struct Side {
  uint32_t EdgeIndex;
  std::string Label;  // a relation between the site's operands, "case", "default", "true" or "false"
  uint64_t Case = 0;
};

struct Branch {
  Instruction *At;
  uint32_t EdgeIndex, SiteIndex;
  std::vector<Side> Sides;
};

inline bool constantString(Value *V, StringRef &Text, bool StopAtZero) {
#if LLVM_VERSION_MAJOR >= 16
  return getConstantStringInfo(V, Text, StopAtZero);
#else
  return getConstantStringInfo(V, Text, 0, StopAtZero);
#endif
}

inline Function *directCallee(const CallBase &Call) {
  return dyn_cast<Function>(Call.getCalledOperand()->stripPointerCasts());
}

class Plan {
 public:
  Function &F;
  std::vector<Edge> Edges;
  std::vector<Site> Sites;
  std::vector<Branch> Branches;
  DenseMap<const BasicBlock *, uint32_t> EdgeOf;
  uint32_t Counters = 0;

  explicit Plan(Function &Subject) : F(Subject) {
    removeUnreachableBlocks(F);
    unfold(F);
    FaultSites::addTo(F);
    SplitAllCriticalEdges(F, CriticalEdgeSplittingOptions().setIgnoreUnreachableDests());
    DominatorTree Dominators(F);
    PostDominatorTree PostDominators(F);
    for (BasicBlock &Block : F) {
      if (&Block != &F.getEntryBlock() && isImpossible(Block)) continue;
      EdgeOf[&Block] = Edges.size();
      Edges.push_back(
          {Block.getTerminator(), isImplied(Block, Dominators, PostDominators) ? None32 : Counters++});
    }
    for (BasicBlock &Block : F)
      for (Instruction &I : Block)
        if (auto Found = asSite(I)) {
          SiteOf[&I] = Sites.size();
          Sites.push_back(*Found);
        }
    for (BasicBlock &Block : F)
      for (Instruction &I : Block)
        if (EdgeOf.count(&Block) && !I.getMetadata("nosanitize")) addBranch(I);
  }

 private:
  DenseMap<const Value *, uint32_t> SiteOf;

  static bool isImpossible(BasicBlock &Block) {
    return Block.getFirstInsertionPt() == Block.end() || isa<UnreachableInst>(&*Block.getFirstNonPHIOrDbg());
  }

  static bool isImplied(BasicBlock &Block, DominatorTree &Dominators, PostDominatorTree &PostDominators) {
    if (&Block == &Block.getParent()->getEntryBlock()) return false;
    if (!Block.getSinglePredecessor() &&
        all_of(predecessors(&Block), [&](BasicBlock *P) { return PostDominators.dominates(&Block, P); }))
      return true;
    // A call may leave by longjmp, exit or a crash, and then no successor speaks for this block.
    if (any_of(Block, [](Instruction &I) { return isa<CallBase>(I) && !isa<IntrinsicInst>(I); }))
      return false;
    return !succ_empty(&Block) &&
           all_of(successors(&Block), [&](BasicBlock *S) { return Dominators.dominates(&Block, S); });
  }

  static std::optional<Site> asSite(Instruction &I) {
    if (I.getMetadata("nosanitize")) return {};
    if (auto Form = faultForm(I)) return faultSite(cast<ICmpInst>(I), *Form);
    if (auto *Compare = dyn_cast<CmpInst>(&I)) return compareSite(*Compare);
    if (auto *Call = dyn_cast<CallBase>(&I)) return callSite(*Call);
    if (auto *Switch = dyn_cast<SwitchInst>(&I)) {
      unsigned Bits = Switch->getCondition()->getType()->getIntegerBitWidth();
      if (Bits <= 64) return Site{&I, FF_SITE_SWITCH, (Bits + 7) / 8, FF_SITE_CONSTANT | resultFlag(I)};
    }
    return {};
  }

  // Whether a call returned the value, or wrote it to a local variable, within a few steps.
  static bool comesFromCall(Value *V, unsigned Steps) {
    auto *I = dyn_cast<Instruction>(V);
    if (!I || !Steps || I->isLifetimeStartOrEnd() || isa<DbgInfoIntrinsic>(I)) return false;
    if (isa<CallBase>(I) && !isa<IntrinsicInst>(I)) return true;
    auto Leads = [&](Value *Next) { return comesFromCall(Next, Steps - 1); };
    auto *Load = dyn_cast<LoadInst>(I);
    if (!Load) return I->getNumOperands() <= 8 && any_of(I->operand_values(), Leads);
    auto *Slot = dyn_cast<AllocaInst>(Load->getPointerOperand());
    return Slot && !Slot->hasNUsesOrMore(32) && any_of(Slot->users(), [&](User *U) {
             auto *Store = dyn_cast<StoreInst>(U);
             return Store ? Leads(Store->getValueOperand()) : isa<CallBase>(U) && Leads(U);
           });
  }

  static unsigned resultFlag(Instruction &Test) {
    bool Found =
        comesFromCall(Test.getOperand(0), 4) || (isa<CmpInst>(Test) && comesFromCall(Test.getOperand(1), 4));
    return Found ? FF_SITE_RESULT : 0;
  }

  static Site faultSite(ICmpInst &Test, FaultForm Form) {
    Site Found{&Test, FF_SITE_INTEGER, (Test.getOperand(0)->getType()->getIntegerBitWidth() + 7) / 8};
    Found.Flags = FF_SITE_FAULT | FF_SITE_ORDERED * !Test.isEquality() | FF_SITE_BOUNDED * Form.Bounded;
    Found.Fault = Form;
    return Found;
  }

  static std::optional<Site> compareSite(CmpInst &Compare) {
    Type *T = Compare.getOperand(0)->getType();
    bool IsFloat = T->isFloatTy() || T->isDoubleTy();
    bool IsInteger = T->isIntegerTy() && !T->isIntegerTy(1) && T->getIntegerBitWidth() <= 512;
    if (!IsFloat && !IsInteger && !T->isX86_FP80Ty() && !T->isFP128Ty()) return {};
    Site Found{&Compare, IsFloat ? FF_SITE_FLOAT : FF_SITE_INTEGER, (T->getScalarSizeInBits() + 7) / 8};
    if (Found.Bytes > 8) Found.Kind = FF_SITE_MEMORY;
    if (isa<Constant>(Compare.getOperand(0))) std::swap(Found.Left, Found.Right);
    if (isa<Constant>(Compare.getOperand(Found.Right))) Found.Flags |= FF_SITE_CONSTANT;
    if (!Compare.isEquality()) Found.Flags |= FF_SITE_ORDERED;
    if (Compare.isSigned()) Found.Flags |= FF_SITE_SIGNED;
    // Equality of two computed values is what a checksum test looks like.
    // Forcing replaces an operand, and MemorySanitizer would lose sight of its being uninitialised.
    bool Tracked = Compare.getFunction()->hasFnAttribute(Attribute::SanitizeMemory);
    if (Found.Kind == FF_SITE_INTEGER && !Found.Flags && Found.Bytes >= 2 && !Tracked)
      Found.Flags |= FF_SITE_BYPASSABLE;
    Found.Flags |= resultFlag(Compare);
    return Found;
  }

  static std::optional<Site> callSite(CallBase &Call) {
    Function *Callee = directCallee(Call);
    if (!Callee || Callee->isIntrinsic() || Callee->isVarArg() || Call.arg_size() < 2) return {};
    StringRef Name = Callee->getName();
    Site Found{&Call, FF_SITE_GUESSED};
    auto IsOneOf = [&](std::initializer_list<StringRef> Names) { return is_contained(Names, Name); };
    // Code with comparisons of its own reports them by libFuzzer's hooks, whose first argument is the caller.
    unsigned First = Name.consume_front("__sanitizer_weak_hook_");
    if (IsOneOf({"memcmp", "bcmp"})) {
      Found.Kind = FF_SITE_MEMORY, Found.Length = 2;
    } else if (Name == "memmem") {
      Found.Right = 2, Found.Length = 3;
    } else if (IsOneOf({"strncmp", "strncasecmp"})) {
      Found.Kind = FF_SITE_STRING, Found.Length = 2;
    } else if (IsOneOf({"strcmp", "strcasecmp", "strcoll", "strstr", "strcasestr"})) {
      Found.Kind = FF_SITE_STRING;
    } else {
      std::string Lower = Name.lower();
      bool Named =
          any_of(std::initializer_list<StringRef>{"cmp", "equal", "compare", "streq", "match", "prefix"},
                 [&](StringRef Word) { return StringRef(Lower).contains(Word); });
      if (!Named || !Call.getType()->isIntegerTy() || Call.arg_size() > 3) return {};
      if (Call.arg_size() == 3 && Call.getArgOperand(2)->getType()->isIntegerTy()) Found.Length = 2;
    }
    Found.Left += First, Found.Right += First, Found.Length += First * (Found.Length >= 0);
    if (int(Call.arg_size()) <= std::max<int>(Found.Length, Found.Right)) return {};
    if (Found.Length >= 0 && !Call.getArgOperand(Found.Length)->getType()->isIntegerTy()) return {};
    for (unsigned Index : {Found.Left, Found.Right}) {
      Type *T = Call.getArgOperand(Index)->getType();
      if (!T->isPointerTy() || T->getPointerAddressSpace()) return {};
    }
    StringRef Text;
    if (constantString(Call.getArgOperand(Found.Left), Text, false)) std::swap(Found.Left, Found.Right);
    if (constantString(Call.getArgOperand(Found.Right), Text, false)) Found.Flags |= FF_SITE_CONSTANT;
    return Found;
  }

  static std::string relation(CmpInst::Predicate Predicate) {
    StringRef Name = CmpInst::getPredicateName(Predicate);
    return StringSwitch<std::string>(Name.take_back(2))
        .Case("eq", "==")
        .Case("ne", "!=")
        .Case("lt", "<")
        .Case("le", "<=")
        .Case("gt", ">")
        .Case("ge", ">=")
        .Default(Name.str());
  }

  // Ties a two-way branch to the comparison that decides it, and names its sides by that comparison, so
  // that the names do not depend on which way round the optimiser left the condition.
  void addTwoWay(Instruction &I, Value *Condition, uint32_t IfTrue, uint32_t IfFalse) {
    if (auto *Frozen = dyn_cast<FreezeInst>(Condition)) Condition = Frozen->getOperand(0);
    // `a && b` and `a || b` may arrive as a merge of constants with the last comparison.
    if (auto *Merge = dyn_cast<PHINode>(Condition)) {
      auto IsComputed = [](Value *V) { return !isa<Constant>(V); };
      if (count_if(Merge->incoming_values(), IsComputed) == 1)
        Condition = *find_if(Merge->incoming_values(), IsComputed);
    }
    Branch Found{&I, EdgeOf[I.getParent()], None32, {{IfTrue, "true"}, {IfFalse, "false"}}};
    if (auto *Compare = dyn_cast<CmpInst>(Condition)) {
      CmpInst::Predicate Predicate = Compare->getPredicate();
      auto Own = SiteOf.find(Compare), Inner = SiteOf.find(Compare->getOperand(0));
      auto *Other = dyn_cast<Constant>(Compare->getOperand(1));
      if (Inner != SiteOf.end() && isa<CallBase>(Inner->first) && Other && Other->isNullValue()) {
        Found.SiteIndex = Inner->second;
      } else if (Own != SiteOf.end()) {
        Found.SiteIndex = Own->second;
        Site &Decider = Sites[Own->second];
        if (Decider.Kind != FF_SITE_MEMORY) Decider.Flags |= FF_SITE_BOUNDED;
        if (Decider.Left) Predicate = CmpInst::getSwappedPredicate(Predicate);
      }
      Found.Sides[0].Label = relation(Predicate);
      Found.Sides[1].Label = relation(CmpInst::getInversePredicate(Predicate));
    }
    Branches.push_back(std::move(Found));
  }

  void addBranch(Instruction &I) {
    if (auto *Jump = dyn_cast<BranchInst>(&I); Jump && Jump->isConditional()) {
      if (EdgeOf.count(Jump->getSuccessor(0)) && EdgeOf.count(Jump->getSuccessor(1)))
        addTwoWay(I, Jump->getCondition(), EdgeOf[Jump->getSuccessor(0)], EdgeOf[Jump->getSuccessor(1)]);
    } else if (isa<SelectInst>(I) || isa<ZExtInst>(I) || isa<SExtInst>(I)) {
      // `if (c) n++` arrives as `n += zext(c)`: a branch of the source's with no jump left.
      Value *Condition = I.getOperand(0);
      if (!Condition->getType()->isIntegerTy(1)) return;
      uint32_t First = Edges.size();
      Edges.push_back({&I, Counters++});
      Edges.push_back({&I, Counters++});
      addTwoWay(I, Condition, First + 1, First);
    } else if (auto *Switch = dyn_cast<SwitchInst>(&I); Switch && SiteOf.count(Switch)) {
      Branch Found{&I, EdgeOf[I.getParent()], SiteOf[Switch], {}};
      for (auto &Case : Switch->cases())
        if (EdgeOf.count(Case.getCaseSuccessor()))
          Found.Sides.push_back(
              {EdgeOf[Case.getCaseSuccessor()], "case", Case.getCaseValue()->getZExtValue()});
      if (EdgeOf.count(Switch->getDefaultDest()))
        Found.Sides.push_back({EdgeOf[Switch->getDefaultDest()], "default"});
      Branches.push_back(std::move(Found));
    }
  }
};

}  // namespace frontier
