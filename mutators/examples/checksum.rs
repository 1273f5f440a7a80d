// The target wants a payload, then the sum of its bytes as a little-endian u32.
mod frontier;
use frontier::Context;
frontier::export!(mutate, repair); // or export!(mutate)

fn repair(data: &mut Vec<u8>, _ctx: &Context) -> bool {
    let Some(end) = data.len().checked_sub(4) else { return false };
    let sum = data[..end].iter().fold(0u32, |sum, &byte| sum.wrapping_add(byte.into()));
    data[end..].copy_from_slice(&sum.to_le_bytes());
    true
}

fn mutate(data: &mut Vec<u8>, ctx: &Context) -> bool {
    data.resize(data.len().max(8), 0);
    let at = ctx.below(data.len() - 4);
    data[at] = ctx.random() as u8;
    repair(data, ctx)
}
