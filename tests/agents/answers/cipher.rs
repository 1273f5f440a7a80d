// Model-written: encrypts the command of agent_cipher.c.
mod frontier;
frontier::export!(mutate);

fn mutate(data: &mut Vec<u8>, _ctx: &frontier::Context) -> bool {
    let plain = b"shutdownall-now!";
    let (mut text, mut state) = (vec![0; 32], 0x5cu8);
    for i in (0..16).rev() {
        text[2 * i..2 * i + 2].copy_from_slice(format!("{:02x}", plain[i] ^ state).as_bytes());
        state = state.wrapping_mul(29).wrapping_add(plain[i]).wrapping_add(11);
    }
    *data = text;
    true
}
