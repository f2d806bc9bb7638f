// Rust reaches its standard library through the GOT, here in a tail call.
use std::{hint::black_box, thread::sleep, time::Duration};

#[inline(never)]
#[no_mangle]
fn handle(id: u64) {
    if id == 7 {
        sleep(Duration::from_millis(400))
    }
}

fn main() {
    for id in 0..10 {
        handle(black_box(id));
    }
}
