// Rust panics, caught in place and at the end of a thread. It prints what scenario.h describes.
use std::{panic, ptr, thread};

// Debian 12's Rust has no std::hint::black_box.
#[inline(always)]
fn black_box(value: u32) -> u32 {
    unsafe { ptr::read_volatile(&value) }
}

struct Guard;

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        black_box(release(1));
    }
}

#[inline(never)]
fn release(value: u32) -> u32 {
    black_box(value) + 1
}

#[inline(never)]
fn panic_from(depth: u32) -> u32 {
    let _guard = Guard;
    if black_box(depth) == 1 {
        panic!("planned");
    }
    black_box(panic_from(depth - 1)) + 1
}

#[inline(never)]
fn attempt() -> u32 {
    black_box(panic_from(3)) + 2
}

#[inline(never)]
fn recover(value: u32) -> u32 {
    black_box(value) * 3
}

#[inline(never)]
fn catcher() -> u32 {
    let caught = panic::catch_unwind(attempt).is_err();
    black_box(recover(caught as u32)) + 1
}

fn main() {
    panic::set_hook(Box::new(|_| println!("panicked")));
    for _ in 0..5 {
        println!("{}", catcher());
    }
    println!("{}", thread::spawn(attempt).join().is_err());
    println!("expect\tpanics::panic_from\tpanics::attempt\t6");
    println!("expect\tpanics::panic_from\tpanics::panic_from\t12");
    println!("expect\tpanics::release\t*\t18");
    println!("expect\tpanics::recover\tpanics::catcher\t5");
}
