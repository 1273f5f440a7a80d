// Which functions are instrumented: everything, less what cannot be and what the user's lists leave out.
#pragma once

#include <fnmatch.h>

#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "compat.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Demangle/Demangle.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/InstrTypes.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SpecialCaseList.h"
#include "llvm/Support/VirtualFileSystem.h"

namespace frontier {

inline std::string fullPath(const DIFile *File) {
  StringRef Name = File->getFilename();
  if (hasPrefix(Name, "/") || File->getDirectory().empty()) return Name.str();
  return (File->getDirectory() + "/" + Name).str();
}

// A file of `src:GLOB` and `fun:GLOB` lines. A bare line names a source file, as in AFL++.
class NameList {
 public:
  NameList(Module &M, const char *Variable) {
    const char *Path = getenv(Variable);
    if (!Path || !*Path) return;
    std::ifstream Stream(Path);
    if (!Stream) M.getContext().emitError(Twine(Variable) + ": cannot read " + Path);
    std::string Text(std::istreambuf_iterator<char>(Stream), {});
    SmallVector<StringRef> Lines;
    SplitString(Text, Lines, "\r\n");
    for (StringRef Line : Lines) {
      Line = Line.split('#').first.trim();
      if (Line.empty()) continue;
      auto [Kind, Pattern] = Line.split(':');
      Kind = Kind.trim();
      if (Kind == "fun" || Kind == "function")
        Functions.push_back(Pattern.trim().str());
      else
        Files.push_back(withoutDots(Kind == "src" || Kind == "source" ? Pattern.trim() : Line));
    }
  }

  bool empty() const { return Files.empty() && Functions.empty(); }

  bool matches(const Function &F) const {
    if (empty()) return false;
    const DISubprogram *Info = F.getSubprogram();
    std::string File =
        withoutDots(Info && Info->getFile() ? fullPath(Info->getFile()) : F.getParent()->getSourceFileName());
    for (const std::string &Pattern : Files)
      if (glob(Pattern, File) || glob("*/" + Pattern, File)) return true;
    std::string Name = F.getName().str(), Readable = qualifiedName(Name);
    for (const std::string &Pattern : Functions)
      if (glob(Pattern, Name) || glob(Pattern, Readable)) return true;
    return false;
  }

 private:
  static std::string withoutDots(StringRef Path) {
    SmallString<256> Clean(Path);
    sys::path::remove_dots(Clean, true);
    return Clean.str().str();
  }

  // `space::Class::method`, without result, template arguments of its own or parameters.
  static std::string qualifiedName(const std::string &Symbol) {
    ItaniumPartialDemangler Parts;
    if (Parts.partialDemangle(Symbol.c_str()) || !Parts.isFunction()) return Symbol;
    auto Take = [](char *Allocated) {
      std::string Text = Allocated ? Allocated : "";
      free(Allocated);
      return Text;
    };
    std::string Scope = Take(Parts.getFunctionDeclContextName(nullptr, nullptr));
    StringRef Named(Scope);
    Named.consume_front("(anonymous namespace)");
    Named.consume_front("::");
    return (Named + (Named.empty() ? "" : "::") + Take(Parts.getFunctionBaseName(nullptr, nullptr))).str();
  }

  static bool glob(const std::string &Pattern, const std::string &Text) {
    return fnmatch(Pattern.c_str(), Text.c_str(), 0) == 0;
  }
  std::vector<std::string> Files, Functions;
};

// The files that clang's -fsanitize-coverage-allowlist or -ignorelist name. fuzzer-cc passes their paths on,
// one to a line. Null if there are none.
inline std::unique_ptr<SpecialCaseList> readClangLists(Module &M, const char *Variable) {
  SmallVector<StringRef> Paths;
  SplitString(getenv(Variable) ? getenv(Variable) : "", Paths, "\n");
  if (Paths.empty()) return nullptr;
  std::string Error;
  auto Lists = SpecialCaseList::create(std::vector<std::string>(Paths.begin(), Paths.end()),
                                       *vfs::getRealFileSystem(), Error);
  if (!Lists) M.getContext().emitError(Error);
  return Lists;
}

class Filter {
 public:
  explicit Filter(Module &M)
      : Allow(M, "FUZZER_ALLOWLIST"),
        Deny(M, "FUZZER_DENYLIST"),
        ClangAllow(readClangLists(M, "FUZZER_CLANG_ALLOWLISTS")),
        ClangDeny(readClangLists(M, "FUZZER_CLANG_DENYLISTS")) {
    // Resolvers run while the loader is still relocating.
    for (GlobalIFunc &Indirect : M.ifuncs()) Resolvers.insert(Indirect.getResolver()->stripPointerCasts());
  }

  bool wants(const Function &F) const {
    if (F.isDeclaration() || F.hasAvailableExternallyLinkage() || Resolvers.count(&F)) return false;
    if (F.hasFnAttribute(Attribute::Naked) || F.hasFnAttribute(Attribute::NoSanitizeCoverage)) return false;
    // Under ThinLTO a coroutine may still await its splitting, which copes with neither clones nor probes.
    if (F.isPresplitCoroutine()) return false;
    for (StringRef Prefix : {"__sanitizer_", "__asan_", "__msan_", "__ubsan_", "__lsan_", "__tsan_", "asan.",
                             "msan.", "sancov.", "__llvm_", "__clang_call_terminate", "__cfi_check"})
      if (hasPrefix(F.getName(), Prefix)) return false;
    return isListed(F);
  }

  // We instrument after inlining, which would carry code to the wrong side of the user's lists.
  void keepApart(Module &M) const {
    if (Allow.empty() && Deny.empty() && !ClangAllow && !ClangDeny) return;
    for (Function &Callee : M) {
      if (Callee.isDeclaration() || Callee.hasFnAttribute(Attribute::AlwaysInline)) continue;
      bool Listed = isListed(Callee);
      if (!Listed && !isDenied(Callee)) continue;
      for (User *U : Callee.users())
        if (auto *Call = dyn_cast<CallBase>(U);
            Call && Call->getCalledFunction() == &Callee && isListed(*Call->getFunction()) != Listed)
          Call->addFnAttr(Attribute::NoInline);
    }
  }

 private:
  // How many of the function's name and its unit's source file the lists have.
  static unsigned matches(const SpecialCaseList &Lists, const Function &F) {
    return Lists.inSection("coverage", "fun", F.getName()) +
           Lists.inSection("coverage", "src", F.getParent()->getSourceFileName());
  }

  bool isDenied(const Function &F) const { return Deny.matches(F) || (ClangDeny && matches(*ClangDeny, F)); }

  bool isListed(const Function &F) const {
    return (Allow.empty() || Allow.matches(F)) && (!ClangAllow || matches(*ClangAllow, F) == 2) &&
           !isDenied(F);
  }

  NameList Allow, Deny;
  std::unique_ptr<SpecialCaseList> ClangAllow, ClangDeny;
  SmallPtrSet<const Value *, 4> Resolvers;
};

}  // namespace frontier
