// The few LLVM interfaces that differ between the releases that we support.
#pragma once

#include "llvm/Config/llvm-config.h"
#include "llvm/IR/IRBuilder.h"
#if __has_include("llvm/Plugins/PassPlugin.h")
#include "llvm/Plugins/PassPlugin.h"
#else
#include "llvm/Passes/PassPlugin.h"
#endif

namespace frontier {
using namespace llvm;

inline PointerType *bytePointer(LLVMContext &Context) {
#if LLVM_VERSION_MAJOR >= 17
  return PointerType::getUnqual(Context);
#else
  return Type::getInt8PtrTy(Context);
#endif
}

inline Value *castPointer(IRBuilderBase &Builder, Value *Pointer, [[maybe_unused]] Type *Pointee) {
#if LLVM_VERSION_MAJOR >= 17
  return Pointer;
#else
  return Builder.CreatePointerCast(Pointer, Pointee->getPointerTo());
#endif
}

// Probes write to memory. Link-time optimisation would drop a call that is still thought to have no effect.
inline void forgetPurity(Function &F) {
#if LLVM_VERSION_MAJOR >= 16
  F.removeFnAttr(Attribute::Memory);
#else
  for (auto Kind : {Attribute::ReadNone, Attribute::ReadOnly, Attribute::WriteOnly, Attribute::ArgMemOnly,
                    Attribute::InaccessibleMemOnly, Attribute::InaccessibleMemOrArgMemOnly})
    F.removeFnAttr(Kind);
#endif
  F.removeFnAttr(Attribute::Speculatable);
}

inline bool hasPrefix(StringRef Text, StringRef Prefix) { return Text.take_front(Prefix.size()) == Prefix; }

}  // namespace frontier
