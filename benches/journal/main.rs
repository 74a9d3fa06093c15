//! The journal, called as a host calls it: through `dlopen` of the built `libtapline.so`.
//!
//! Rows: `nosync/N`, `steady/{calls,latency,threads}/N` and the same under `live/` (with a reader),
//! for N changes per transaction; `durable/THREADS`; `open`; `light`; `uncaptured`;
//! `record/BYTES`; `typed/COLUMNS`; `tables/COUNT/{change,start}`.

mod counters;
mod defining;
mod durable;
mod floor;
mod library;
mod nosync;
mod opening;
mod peers;
mod sizes;
mod steady;
mod uncaptured;
mod workload;

use tapline_benches::Bench;

fn main() {
    let mut bench = Bench::from_args();
    nosync::rows(&mut bench);
    steady::rows(&mut bench);
    durable::rows(&mut bench);
    opening::rows(&mut bench);
    uncaptured::rows(&mut bench);
    sizes::rows(&mut bench);
    defining::rows(&mut bench);
    bench.finish();
}
