// Writes a translation unit's control-flow graph, source locations and constants for the `ff_graph` section.
//
// A unit is little-endian 32-bit words: magic, format, variants built, then each table's length in words,
// then the tables. Text is an offset into the last table, where each entry is its length and its bytes.
// Edge, site and branch numbers are local to their function. fuzzer/target/elf.py is the reader.
#pragma once

#include <array>

#include "filter.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/xxhash.h"
#include "plan.h"

namespace frontier {

class GraphWriter {
 public:
  // Returns the key by which the function's descriptor finds these rows.
  uint64_t add(const Plan &P) {
    Function &F = P.F;
    std::array<size_t, TableCount> Before;
    for (unsigned T = 0; T < TableCount; T++) Before[T] = Tables[T].size();
    // No folder goes into the key, so that variants built apart can be matched.
    Fingerprint = F.getName().str();
    if (F.hasLocalLinkage()) Fingerprint += sys::path::filename(F.getParent()->getSourceFileName());
    for (const Edge &E : P.Edges) addEdge(P, E);
    for (const Site &S : P.Sites) addSite(S);
    for (size_t Index = 0; Index < P.Branches.size(); Index++) {
      const Branch &B = P.Branches[Index];
      Place Where = place(*B.At, B.SiteIndex == None32 ? nullptr : P.Sites[B.SiteIndex].At);
      row(Branches, {B.EdgeIndex, B.SiteIndex, Where.File, Where.Line, Where.Column, Where.Function});
      for (const Side &S : B.Sides) {
        row(Sides, {uint32_t(Index), S.EdgeIndex, text(S.Label), uint32_t(S.Case), uint32_t(S.Case >> 32)});
        Fingerprint += utostr(Where.Column) + S.Label + utostr(S.Case) + "," + utostr(S.EdgeIndex) + ";";
      }
    }
    uint64_t Key = xxHash64(Fingerprint);
    auto Rows = [&](Table T, size_t Width) { return uint32_t((Tables[T].size() - Before[T]) / Width); };
    row(Functions,
        {uint32_t(Key), uint32_t(Key >> 32), text(F.getName()), F.hasLocalLinkage(), Rows(Edges, 4),
         Rows(Flows, 2), Rows(Calls, 2), Rows(Sites, 4), Rows(Branches, 6), Rows(Sides, 5), Rows(Lines, 5)});
    return Key;
  }

  // Short literals without spaces are mostly keywords and names that the target looks up in tables.
  void addWords(Module &M) {
    for (GlobalVariable &Global : M.globals()) {
      StringRef Word;
      if (Global.hasSection() || !Global.getValueType()->isArrayTy() || !constantString(&Global, Word, true))
        continue;
      if (hasPrefix(Global.getName(), "__") || Word.size() < 2 || Word.size() > 48) continue;
      if (all_of(Word, [](char C) { return C > ' ' && C < 127; })) row(Words, {text(Word)});
    }
  }

  void addPointers(Module &M) {
    for (Function &F : M)
      if (F.hasAddressTaken()) row(Pointers, {text(F.getName()), signature(*F.getFunctionType())});
  }

  std::vector<uint32_t> finish(uint32_t Variants) const {
    std::vector<uint32_t> Unit{0x48505246 /* "FRPH" */, 2, Variants};
    for (auto &Rows : Tables) Unit.push_back(Rows.size());
    for (auto &Rows : Tables) Unit.insert(Unit.end(), Rows.begin(), Rows.end());
    return Unit;
  }

 private:
  enum Table {
    Functions,
    Edges,
    Flows,
    Calls,
    Sites,
    Branches,
    Sides,
    Lines,
    Words,
    Pointers,
    Text,
    TableCount
  };
  struct Place {
    uint32_t File, Line, Column, Function;
  };

  std::array<std::vector<uint32_t>, TableCount> Tables;
  StringMap<uint32_t> Offsets;
  std::string Fingerprint;

  void row(Table T, std::initializer_list<uint32_t> Values) { Tables[T].insert(Tables[T].end(), Values); }

  uint32_t text(StringRef Value) {
    std::vector<uint32_t> &Pool = Tables[Text];
    auto [Entry, Added] = Offsets.try_emplace(Value, Pool.size());
    if (Added) {
      Pool.push_back(Value.size());
      Pool.resize(Pool.size() + (Value.size() + 3) / 4);
      llvm::copy(Value, reinterpret_cast<char *>(Pool.data() + Entry->second + 1));
    }
    return Entry->second;
  }

  static const DILocation *located(const Instruction *I) {
    const DILocation *Location = I ? I->getDebugLoc().get() : nullptr;
    return Location && Location->getLine() && Location->getFile() ? Location : nullptr;
  }

  Place place(const Instruction &I, const Instruction *Better = nullptr) {
    const DILocation *Location = located(Better) ? located(Better) : located(&I);
    for (const Instruction *Near = &I; !Location && Near; Near = Near->getPrevNode())
      Location = located(Near);
    if (!Location) return {text(I.getModule()->getSourceFileName()), 0, 0, text(I.getFunction()->getName())};
    return {text(fullPath(Location->getFile())), Location->getLine(), Location->getColumn(),
            text(Location->getScope()->getSubprogram()->getName())};
  }

  // Where a block's work begins. A block made by splitting an edge has none, and borrows its successor's.
  static const Instruction &firstWork(const BasicBlock &Block) {
    for (const BasicBlock *B : {&Block, Block.getSingleSuccessor()})
      if (B && (B != &Block || B->size() > 1 || !B->getSingleSuccessor()))
        for (const Instruction &I : *B)
          if (!isa<PHINode>(I) && !isa<DbgInfoIntrinsic>(I) && located(&I)) return I;
    return *Block.getTerminator();
  }

  void addEdge(const Plan &P, const Edge &E) {
    BasicBlock &Block = *E.At->getParent();
    bool IsBlock = E.At->isTerminator();
    auto IsWork = [](Instruction &I) { return !isa<DbgInfoIntrinsic>(I) && !faultForm(I); };
    uint32_t Weight = IsBlock ? count_if(Block, IsWork) - 1 : 0;
    Place Where = place(IsBlock ? firstWork(Block) : *E.At);
    row(Edges, {Where.File, Where.Line, Weight, E.Counter});
    Fingerprint += utostr(Where.Line) + "," + utostr(Weight) + "," + utostr(E.Counter) + ";";
    uint32_t Own = &E - P.Edges.data();
    if (!IsBlock) return row(Flows, {P.EdgeOf.lookup(&Block), Own});
    addLines(Block, Own);
    for (BasicBlock *Next : successors(&Block))
      if (P.EdgeOf.count(Next)) row(Flows, {Own, P.EdgeOf.lookup(Next)});
    // A function whose address is taken here counts as called here.
    for (Instruction &I : Block)
      for (Value *Operand : I.operands())
        if (auto *Callee = dyn_cast<Function>(Operand->stripPointerCasts());
            Callee && !Callee->isIntrinsic()) {
          row(Calls, {Own, text(Callee->getName())});
          Fingerprint += Callee->getName();
        }
    for (Instruction &I : Block)
      if (auto *Call = dyn_cast<CallBase>(&I); Call && Call->isIndirectCall())
        row(Calls, {Own, signature(*Call->getFunctionType())});
  }

  // In order, every source line that the block has code of, and those of the calls that were inlined into it.
  // A row also names the function that it calls, since the rows after it run only if that returns.
  void addLines(const BasicBlock &Block, uint32_t Own) {
    SmallDenseSet<std::pair<const DIFile *, unsigned>, 16> Listed;
    auto Add = [&](const DILocation &At, StringRef Callee) {
      const DISubprogram *Owner = At.getScope()->getSubprogram();
      row(Lines, {Own, text(fullPath(At.getFile())), At.getLine(),
                  text(Owner->getName().str() + ":" + utostr(Owner->getLine())), text(Callee)});
    };
    for (const Instruction &I : Block) {
      if (isa<PHINode>(I) || isa<DbgInfoIntrinsic>(I) || I.isLifetimeStartOrEnd()) continue;
      for (const DILocation *At = I.getDebugLoc().get(); At; At = At->getInlinedAt())
        if (At->getLine() && At->getFile() && Listed.insert({At->getFile(), At->getLine()}).second)
          Add(*At, "");
      const Function *Callee = isa<CallBase>(I) ? cast<CallBase>(I).getCalledFunction() : nullptr;
      if (Callee && !Callee->isIntrinsic() && located(&I)) Add(*located(&I), Callee->getName());
      if (isa<ReturnInst>(I)) row(Lines, {Own, text(""), 0, text(""), text("")});
    }
  }

  // Stands for every function of that type whose address is taken. No function's name begins like it.
  uint32_t signature(const FunctionType &T) {
    std::string Name = "*";
    for (Type *Part : T.subtypes())
      Name += Part->isPointerTy() ? "p" : "n" + utostr(Part->getScalarSizeInBits());
    return text(Name);
  }

  void addSite(const Site &S) {
    std::string Constant;
    if (S.Kind != FF_SITE_SWITCH && (S.Flags & FF_SITE_CONSTANT)) {
      Value *Right = S.At->getOperand(S.Right);
      auto *Length = S.Length < 0 ? nullptr : dyn_cast<ConstantInt>(S.At->getOperand(S.Length));
      StringRef Literal;
      if (auto *Number = dyn_cast<ConstantInt>(Right))
        Constant.assign(reinterpret_cast<const char *>(Number->getValue().getRawData()), S.Bytes);
      else if (Right->getType()->isPointerTy() && constantString(Right, Literal, S.Kind != FF_SITE_MEMORY))
        Constant = Literal.take_front(Length ? Length->getLimitedValue(128) : 128).str();
    }
    row(Sites, {uint32_t(S.Kind), S.Bytes, S.Flags, text(Constant)});
    Fingerprint += utostr(S.Kind) + utostr(S.Flags) + Constant;
  }
};

}  // namespace frontier
