// Hooks that serve the process, not coverage: the fork point, the ways to end, and the allocation limit.
#pragma once

#include "llvm/ADT/SetVector.h"
#include "llvm/IR/InstIterator.h"
#include "probes.h"

namespace frontier {

// The functions that may be on the stack when an input arrives. They were entered before its variant was
// chosen, so they must hold all three in one body. `main` stands for callers that this unit cannot see.
inline SetVector<Function *> waitingForInput(Module &M) {
  SetVector<Function *> Found;
  for (StringRef Name : {"main", "__ff_init", "__ff_loop"})
    if (Function *F = M.getFunction(Name)) Found.insert(F);
  for (size_t Index = 0; Index < Found.size(); Index++)
    for (User *U : Found[Index]->users())
      if (auto *Call = dyn_cast<CallBase>(U)) Found.insert(Call->getFunction());
  return Found;
}

inline void hookMain(Module &M, Runtime &RT) {
  Function *Main = M.getFunction("main");
  if (!Main || Main->isDeclaration() || Main->hasLocalLinkage()) return;
  Builder B(afterStackSlots(*Main));
  // The runtime looks for this name to learn that `main` will call it.
  RT.variable("__ff_has_main", B.getInt8(1));
  Value *Self = B.CreatePointerCast(Main, bytePointer(M.getContext()));
  B.enterRarely(B.CreateIsNotNull(B.CreateLoad(B.getInt8Ty(), RT.variable("__ff_fuzzed", B.getInt8(0)))));
  RT.call(B, "__ff_enter_main", {Self});
}

inline SmallVector<CallBase *, 8> callsOf(Module &M, ArrayRef<StringRef> Names) {
  SmallVector<CallBase *, 8> Calls;
  for (StringRef Name : Names)
    if (Function *F = M.getFunction(Name); F && F->isDeclaration())
      for (Use &U : F->uses())
        if (auto *Call = dyn_cast<CallBase>(U.getUser()); Call && Call->isCallee(&U)) Calls.push_back(Call);
  return Calls;
}

// Lets the runtime see an exit, a handler that could hide a fault, and the start of another program.
inline void hookEndings(Module &M, Runtime &RT) {
  auto IsWatched = [&](Builder &B) {
    return B.CreateIsNotNull(B.CreateLoad(B.getInt8Ty(), RT.variable("__ff_watched", B.getInt8(0))));
  };
  auto CallFirst = [&](StringRef Hook, ArrayRef<StringRef> Names) {
    for (CallBase *Call : callsOf(M, Names)) {
      Builder B(Call);
      B.enterRarely(IsWatched(B));
      B.SetCurrentDebugLocation(Call->getDebugLoc());
      B.CreateCall(RT.hook(Hook, {}))->addFnAttr(Attribute::NoMerge);
    }
  };
  auto CallInstead = [&](StringRef Hook, ArrayRef<StringRef> Names) {
    for (CallBase *Call : callsOf(M, Names)) {
      if (Call->isMustTailCall()) continue;
      Builder B(Call);
      Value *Theirs = Call->getCalledOperand();
      Value *Ours = B.CreatePointerCast(RT.hook(Hook, {}), Theirs->getType());
      Call->setCalledOperand(B.CreateSelect(IsWatched(B), Ours, Theirs));
    }
  };
  CallFirst("__ff_note_exit", {"exit", "_exit", "_Exit", "quick_exit"});
  CallFirst("__ff_note_exec", {"execl", "execle", "execlp", "execv", "execve", "execvp", "execvpe", "fexecve",
                               "posix_spawn", "posix_spawnp", "system", "popen"});
  CallInstead("__ff_sigaction", {"sigaction"});
  CallInstead("__ff_signal", {"signal", "bsd_signal"});
  CallInstead("__ff_sysv_signal", {"sysv_signal", "__sysv_signal"});
}

inline void limitAllocations(Function &F, Runtime &RT) {
  SmallVector<std::pair<CallBase *, unsigned>, 8> Calls;  // with the number of the size argument
  for (Instruction &I : instructions(F))
    if (auto *Call = dyn_cast<CallBase>(&I); Call && directCallee(*Call)) {
      StringRef Name = directCallee(*Call)->getName();
      unsigned Size = Name == "realloc" || Name == "calloc" || Name == "aligned_alloc";
      if (!Size && Name != "malloc" && !hasPrefix(Name, "_Znwm") && !hasPrefix(Name, "_Znam")) continue;
      if (Size < Call->arg_size() && Call->getArgOperand(Size)->getType()->isIntegerTy(64))
        Calls.push_back({Call, Size});
    }
  for (auto [Call, Argument] : Calls) {
    Builder B(Call);
    Value *Size = Call->getArgOperand(Argument), *Count = Call->getArgOperand(0);
    if (directCallee(*Call)->getName() == "calloc" && Count->getType() == Size->getType())
      Size = B.CreateMul(Size, Count);
    if (isa<Constant>(Size) && !isa<ConstantInt>(Size)) continue;
    if (auto *Fixed = dyn_cast<ConstantInt>(Size); Fixed && Fixed->getZExtValue() < 1 << 20) continue;
    Value *Limit = B.CreateLoad(B.getInt64Ty(), RT.variable("__ff_allocation_limit", B.getInt64(~0ull)));
    B.enterRarely(B.CreateICmpUGT(Size, Limit));
    RT.call(B, "__ff_allocation_too_large", {Size});
  }
}

}  // namespace frontier
