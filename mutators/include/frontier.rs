//! The interface of a frontier-fuzzer mutator in Rust: frontier_mutator.h behind safe types.
//!
//! Write `mod frontier;`, then `frontier::export!(mutate);` or `frontier::export!(mutate, repair);`.
//! Both functions are `fn(&mut Vec<u8>, &frontier::Context) -> bool`; false discards the changes.
#![allow(dead_code, unused_imports, unused_macros)]

use std::cell::Cell;
use std::slice::from_raw_parts;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Integer,
    Float,
    Memory,
}

/// The two sides of one comparison that the target made.
#[derive(Clone, Copy, Debug)]
pub struct Operands<'a> {
    /// Numbers are little-endian, in their own width.
    pub left: &'a [u8],
    pub right: &'a [u8],
    /// For `Kind::Integer`: the low 64 bits, zero-extended.
    pub left_int: u64,
    pub right_int: u64,
    /// For `Kind::Float` of 4 or 8 bytes.
    pub left_float: f64,
    pub right_float: f64,
    pub kind: Kind,
}

pub struct Context<'a> {
    /// Differs for each call.
    pub seed: u64,
    /// A longer result is discarded.
    pub capacity: usize,
    /// Another input of the corpus, to splice from; may be empty.
    pub other: &'a [u8],
    /// What the branch compared when the target ran this input; may be empty.
    pub operands: Vec<Operands<'a>>,
    random_state: Cell<u64>,
}

impl Context<'_> {
    /// 64 random bits (SplitMix64).
    pub fn random(&self) -> u64 {
        let mut bits = self.random_state.get().wrapping_add(0x9e3779b97f4a7c15);
        self.random_state.set(bits);
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58476d1ce4e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d049bb133111eb);
        bits ^ (bits >> 31)
    }

    /// A random number under `limit`, or 0 when `limit` is 0.
    pub fn below(&self, limit: usize) -> usize {
        if limit == 0 {
            return 0;
        }
        (self.random() % limit as u64) as usize
    }
}

#[repr(C)]
struct RawOperands {
    left: *const u8,
    right: *const u8,
    left_size: usize,
    right_size: usize,
    left_int: u64,
    right_int: u64,
    left_float: f64,
    right_float: f64,
    kind: u32,
}

#[doc(hidden)]
#[repr(C)]
pub struct RawContext {
    context_size: usize,
    seed: u64,
    capacity: usize,
    other: *const u8,
    other_size: usize,
    operands: *const RawOperands,
    operand_count: usize,
}

/// # Safety
/// The arguments are those that the host passed to `frontier_mutate` or `frontier_repair`.
#[doc(hidden)]
pub unsafe fn call(
    function: impl FnOnce(&mut Vec<u8>, &Context) -> bool,
    data: *mut u8,
    size: usize,
    raw: &RawContext,
) -> usize {
    let operands = from_raw_parts(raw.operands, raw.operand_count).iter().map(|pair| Operands {
        left: from_raw_parts(pair.left, pair.left_size),
        right: from_raw_parts(pair.right, pair.right_size),
        left_int: pair.left_int,
        right_int: pair.right_int,
        left_float: pair.left_float,
        right_float: pair.right_float,
        kind: match pair.kind {
            0 => Kind::Integer,
            1 => Kind::Float,
            _ => Kind::Memory,
        },
    });
    let context = Context {
        seed: raw.seed,
        capacity: raw.capacity,
        other: from_raw_parts(raw.other, raw.other_size),
        operands: operands.collect(),
        random_state: Cell::new(raw.seed),
    };
    let mut input = from_raw_parts(data, size).to_vec();
    if !function(&mut input, &context) || input.len() > raw.capacity {
        return 0;
    }
    data.copy_from_nonoverlapping(input.as_ptr(), input.len());
    input.len()
}

macro_rules! export {
    (@as $symbol:literal $function:path) => {
        const _: () = {
            #[export_name = $symbol]
            unsafe extern "C" fn frontier_entry(
                data: *mut u8,
                size: usize,
                raw: &$crate::frontier::RawContext,
            ) -> usize {
                // The closure lets a function that asks for `&mut [u8]` fit too.
                $crate::frontier::call(|input, context| $function(input, context), data, size, raw)
            }
        };
    };
    ($mutate:path $(, $repair:path)? $(,)?) => {
        #[export_name = "frontier_abi_version"]
        pub static FRONTIER_ABI_VERSION: u32 = 1;
        $crate::frontier::export!(@as "frontier_mutate" $mutate);
        $($crate::frontier::export!(@as "frontier_repair" $repair);)?
    };
}
pub(crate) use export;
