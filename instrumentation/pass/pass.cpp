// The LLVM plugin: gives every function its fast, full and trace variants, and the module its graph.
//
// The original body becomes the fast variant. The other two are internal clones, entered through a test of
// the process-wide variant at the top of the original. The parts are headers because parsing LLVM's own
// dominates the build, which users wait for on first use.
#include <deque>

#include "graph.h"
#include "helpers.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Transforms/Utils/Cloning.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"
#include "lookups.h"
#include "process.h"

namespace frontier {
namespace {

constexpr unsigned AllVariants = 7;

unsigned wantedVariants() {
  const char *Mode = getenv("FUZZER_INST_MODE");
  return StringSwitch<unsigned>(Mode ? Mode : "")
      .Case("fast", 1 << FF_FAST)
      .Case("full", 1 << FF_FULL)
      .Case("trace", 1 << FF_TRACE)
      .Default(AllVariants);
}

bool hasMustTailCall(Function &F) {
  return any_of(F, [](BasicBlock &Block) { return Block.getTerminatingMustTailCall(); });
}

bool takesCopies(Function &F) {
  return any_of(F.args(), [](Argument &A) { return A.hasByValAttr(); });
}

// Whether the call would mean something else in a copy of its function.
bool isTiedToItsFunction(const CallBase &Call) {
  // A label, a directive or an assignment may define a name, which a clone would define again.
  if (auto *Assembly = dyn_cast<InlineAsm>(Call.getCalledOperand()))
    return StringRef(Assembly->getAsmString()).find_first_of(":.=") != StringRef::npos;
  return Call.cannotDuplicate() || Call.getIntrinsicID() == Intrinsic::returnaddress;
}

bool canClone(Function &F) {
  if (F.isVarArg() || F.hasFnAttribute(Attribute::ReturnsTwice)) return false;
  if (F.getCallingConv() == CallingConv::X86_INTR || (takesCopies(F) && hasMustTailCall(F))) return false;
  if (any_of(F, [](BasicBlock &Block) { return Block.hasAddressTaken(); })) return false;
  return none_of(instructions(F), [](Instruction &I) {
    auto *Call = dyn_cast<CallBase>(&I);
    return Call && isTiedToItsFunction(*Call);
  });
}

class Instrumenter {
 public:
  explicit Instrumenter(Module &Subject) : M(Subject), RT(Subject) {}

  void run() {
    Filter Wanted(M);
    for (Function &F : M)
      if (Wanted.wants(F)) Plans.emplace_back(F);
    if (!Plans.empty()) instrumentPlans();
    hookMain(M, RT);
    hookEndings(M, RT);
    noteUndefinedChecks(M);
    for (Function &F : M) keepFatalCallsApart(F);  // the optimiser has found more that do not return
  }

 private:
  Module &M;
  Runtime RT;
  GraphWriter Graph;
  std::deque<Plan> Plans;
  MapVector<Function *, std::array<Function *, 3>> Bodies;  // of each cloned function, by variant
  const unsigned Variants = wantedVariants();
  const SetVector<Function *> Waiting = waitingForInput(M);

  void instrumentPlans() {
    Graph.addWords(M);
    Graph.addPointers(M);
    std::vector<uint64_t> Keys;
    for (Plan &P : Plans) Keys.push_back(Graph.add(P));
    Constant *Scratch = scratch();
    std::vector<GlobalValue *> Descriptors;
    for (size_t Index = 0; Index < Plans.size(); Index++) {
      Probes Emit(Plans[Index], RT, Keys[Index], Scratch);
      instrument(Plans[Index].F, Emit);
      Descriptors.push_back(Emit.Descriptor);
    }
    for (auto &[Original, Body] : Bodies)
      for (ff_variant Variant : {FF_FULL, FF_TRACE}) redirectCalls(*Body[Variant], Variant);
    for (auto &[Original, Body] : Bodies)
      if (needsDispatch(*Original)) addDispatch(Body);
    appendToCompilerUsed(M, Descriptors);

    Constant *Unit = ConstantDataArray::get(M.getContext(), ArrayRef<uint32_t>(Graph.finish(Variants)));
    auto *Stored =
        new GlobalVariable(M, Unit->getType(), true, GlobalValue::PrivateLinkage, Unit, "__ff_graph");
    Stored->setSection("ff_graph");
    Stored->setAlignment(Align(4));
    appendToUsed(M, {Stored});  // unlike compiler.used, this survives --gc-sections
  }

  // Where counters go when no fuzzer is attached.
  Constant *scratch() {
    size_t Largest = 0;
    for (Plan &P : Plans) Largest = std::max(Largest, P.Edges.size());
    auto *T = ArrayType::get(Type::getInt8Ty(M.getContext()), Largest);
    auto *Area = new GlobalVariable(M, T, false, GlobalValue::PrivateLinkage, Constant::getNullValue(T),
                                    "__ff_scratch");
    return ConstantExpr::getPointerCast(Area, bytePointer(M.getContext()));
  }

  void instrument(Function &F, Probes &Emit) {
    // Link-time inlining would copy a comdat's private members out of it.
    if (F.hasComdat() && !F.hasFnAttribute(Attribute::AlwaysInline)) F.addFnAttr(Attribute::NoInline);
    forgetPurity(F);
    afterStackSlots(F);  // gathers them, before a probe splits the entry block
    unsigned InPlace = Variants;
    if (Variants == AllVariants && !Waiting.count(&F) && canClone(F)) {
      Bodies[&F] = {&F, clone(F, Emit, FF_FULL), clone(F, Emit, FF_TRACE)};
      InPlace = 1 << FF_FAST;
    }
    Mapping Same = [](Instruction *I) { return I; };
    auto Lookups = findLookups(F);
    if (InPlace & 1 << FF_FAST) Emit.addEdges(F, Same, FF_FAST);
    if (InPlace & 1 << FF_FULL) Emit.addEdges(F, Same, FF_FULL);
    if (InPlace & 1 << FF_TRACE) Emit.addTraces(Same, true);
    if (InPlace & 1 << FF_FAST) Emit.addDistanceBounds();
    if (InPlace & 1 << FF_FAST) countLookups(Lookups, RT);
    limitAllocations(F, RT);
  }

  Function *clone(Function &F, Probes &Emit, ff_variant Variant) {
    ValueToValueMapTy Values;
    Function *Clone = CloneFunction(&F, Values);
    Clone->setName(F.getName() + (Variant == FF_FULL ? ".ff_full" : ".ff_trace"));
    Clone->setVisibility(GlobalValue::DefaultVisibility);
    Clone->setLinkage(GlobalValue::InternalLinkage);
    Clone->setComdat(F.getComdat());
    Clone->setPrologueData(nullptr);
    Clone->eraseMetadata(LLVMContext::MD_type);
    Clone->removeFnAttr(Attribute::AlwaysInline);
    Clone->addFnAttr(Attribute::NoInline);
    // Out of the way of the fast variant, which then shares cache lines and pages only with itself.
    if (!F.hasSection()) Clone->setSectionPrefix("unlikely");
    Mapping Map = [&](Instruction *I) { return cast<Instruction>(Values[I]); };
    if (Variant == FF_FULL)
      Emit.addEdges(*Clone, Map, FF_FULL);
    else
      Emit.addTraces(Map, false);
    limitAllocations(*Clone, RT);
    return Clone;
  }

  // The linker or loader may replace a weak, exported or inline function, so a call to one keeps its name.
  static bool isFinal(const Function &F) { return !F.hasComdat() && !F.isWeakForLinker() && F.isDSOLocal(); }

  void redirectCalls(Function &Body, ff_variant Variant) {
    for (Instruction &I : instructions(Body))
      if (auto *Call = dyn_cast<CallBase>(&I)) {
        Function *Callee = Call->getCalledFunction();
        if (Callee && isFinal(*Callee) && Bodies.count(Callee))
          Call->setCalledOperand(Bodies[Callee][Variant]);
      }
  }

  bool needsDispatch(Function &F) {
    return !F.hasLocalLinkage() || any_of(F.uses(), [&](Use &U) {
      // A clone's call that was not redirected counts too: a clone is no key of `Bodies`.
      auto *Call = dyn_cast<CallBase>(U.getUser());
      return !Call || !Call->isCallee(&U) || !Bodies.count(Call->getFunction());
    });
  }

  void addDispatch(const std::array<Function *, 3> &Body) {
    Function &F = *Body[FF_FAST];
    LLVMContext &Context = M.getContext();
    SmallVector<Value *, 8> Arguments;
    for (Argument &A : F.args()) Arguments.push_back(&A);
    // A chain of guaranteed tail calls must not gain a frame at each step.
    auto TailKind = hasMustTailCall(F) ? CallInst::TCK_MustTail
                    : takesCopies(F)   ? CallInst::TCK_None
                                       : CallInst::TCK_Tail;
    Builder B(afterStackSlots(F));
    Value *Variant = RT.variant(B);
    B.enterRarely(B.CreateIsNotNull(Variant));
    Instruction *Ends[2];
    SplitBlockAndInsertIfThenElse(B.CreateICmpEQ(Variant, B.getInt8(FF_FULL)), &*B.GetInsertPoint(), &Ends[0],
                                  &Ends[1]);
    for (ff_variant Which : {FF_FULL, FF_TRACE}) {
      Instruction *End = Ends[Which - FF_FULL];
      B.moveTo(End);
      CallInst *Call = B.CreateCall(Body[Which], Arguments);
      Call->setCallingConv(F.getCallingConv());
      Call->setAttributes(F.getAttributes().removeFnAttributes(Context));
      Call->setTailCallKind(TailKind);
      // Not through our builder: MemorySanitizer must see this return to pass the value's state on.
      IRBuilder<> Plain(End);
      F.getReturnType()->isVoidTy() ? Plain.CreateRetVoid() : Plain.CreateRet(Call);
      End->eraseFromParent();
    }
    removeUnreachableBlocks(F);
  }
};

constexpr const char *Done = "frontier.instrumented";
constexpr const char *OurTableBan = "frontier.no-jump-tables";

// Stops the optimiser from merging branches or turning switches into tables, which would hide them.
struct Prepare : PassInfoMixin<Prepare> {
  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    Filter(M).keepApart(M);
    for (Function &F : M) {
      if (F.isDeclaration()) continue;
      markHelperLines(F);
      keepFatalCallsApart(F);
      F.addFnAttr(Attribute::OptForFuzzing);
      if (F.hasFnAttribute("no-jump-tables")) continue;
      F.addFnAttr("no-jump-tables", "true");
      F.addFnAttr(OurTableBan);
    }
    return PreservedAnalyses::none();
  }
  static bool isRequired() { return true; }
};

struct Instrument : PassInfoMixin<Instrument> {
  PreservedAnalyses run(Module &M, ModuleAnalysisManager &) {
    for (Function &F : M)
      if (F.hasFnAttribute(OurTableBan)) {
        F.removeFnAttr("no-jump-tables");
        F.removeFnAttr(OurTableBan);
      }
    // Bitcode that we instrumented may come through the compiler a second time.
    if (!M.getNamedMetadata(Done) && M.getDataLayout().getPointerSize() == 8) {
      M.getOrInsertNamedMetadata(Done);
      Instrumenter(M).run();
    }
    return PreservedAnalyses::none();
  }
  static bool isRequired() { return true; }
};

}  // namespace
}  // namespace frontier

extern "C" LLVM_ATTRIBUTE_WEAK llvm::PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "frontier", "1", [](llvm::PassBuilder &Passes) {
            Passes.registerPipelineStartEPCallback(
                [](llvm::ModulePassManager &Manager, auto...) { Manager.addPass(frontier::Prepare()); });
            Passes.registerOptimizerLastEPCallback(
                [](llvm::ModulePassManager &Manager, auto...) { Manager.addPass(frontier::Instrument()); });
          }};
}
