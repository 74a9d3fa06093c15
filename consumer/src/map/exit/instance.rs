//! An exit as it is open for one thread: its state, its transaction, and the count of its work.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tapline::exit::{TAPLINE_EXIT_DROP, TAPLINE_EXIT_KEEP};
use tapline::{Position, Transaction};

use super::call::Call;
use super::ffi::{Answer, Described, Opened};
use super::library::Library;
use crate::{Error, ErrorKind, Result, cited};

/// Reading the clock would cost more than a quick call, so one in so many stands for them all.
const SAMPLED: u32 = 61;
const QUICK: Duration = Duration::from_micros(1);

thread_local! {
    /// Kept by their thread, since a lock would cost more than a quick call.
    static STATES: RefCell<Vec<(Weak<Instance>, State)>> = const { RefCell::new(Vec::new()) };
}

/// Keeps an exit open for a thread. Its decoders share one.
pub(super) struct Instance(Arc<Library>);

pub(super) struct State {
    library: Arc<Library>,
    /// `None` until there is a change to show.
    opened: Option<Opened>,
    /// A transaction of which the exit has not yet been told.
    coming: Option<(Position, u64)>,
    user: String,
    is_in_transaction: bool,
    calls: Option<Arc<AtomicU64>>,
    /// How many calls the next timed one stands for, and how many are left until then.
    stride: u32,
    untimed: u32,
}

/// Tells an exit of the transactions that a thread reads.
pub(crate) struct Boundaries(Arc<Instance>);

impl Boundaries {
    pub(in crate::map) fn of(library: &Arc<Library>) -> Option<Self> {
        Some(Self(Instance::of(library))).filter(|_| library.functions.wants_transactions())
    }

    /// The exit hears of it with its first change, if it has one.
    #[inline]
    pub fn begin(&self, transaction: &Transaction<'_>) {
        self.0.with_state(|state| {
            state.give_up();
            state.coming = Some((transaction.position, transaction.commit_time));
            transaction.user.clone_into(&mut state.user);
        });
    }

    #[inline]
    pub fn end(&self) -> Result<()> {
        self.0.with_state(|state| {
            state.coming = None;
            if std::mem::take(&mut state.is_in_transaction) {
                let answer = state.timed(Opened::on_end)?;
                state.check(answer, || "at the end of a transaction".into())?;
            }
            Ok(())
        })
    }
}

impl Drop for Boundaries {
    fn drop(&mut self) {
        self.0.with_state(State::give_up);
    }
}

impl Instance {
    /// That of the calling thread.
    #[cold]
    pub fn of(library: &Arc<Library>) -> Arc<Self> {
        let open = STATES.with_borrow(|states| {
            let mut own = states
                .iter()
                .filter(|it| Arc::ptr_eq(&it.1.library, library));
            own.find_map(|(instance, _)| instance.upgrade())
        });
        open.unwrap_or_else(|| {
            let instance = Arc::new(Self(Arc::clone(library)));
            instance.with_state(|_| ());
            instance
        })
    }

    #[inline(always)]
    pub fn with_state<T>(self: &Arc<Self>, work: impl FnOnce(&mut State) -> T) -> T {
        STATES.with_borrow_mut(|states| {
            let found = states
                .iter()
                .position(|it| it.0.as_ptr() == Arc::as_ptr(self));
            let place = found.unwrap_or_else(|| {
                states.push((Arc::downgrade(self), State::new(&self.0)));
                states.len() - 1
            });
            work(&mut states[place].1)
        })
    }
}

/// Closes the exit. A state that it has on another thread is closed with that thread at the latest.
impl Drop for Instance {
    fn drop(&mut self) {
        let _ = STATES.try_with(|states| states.borrow_mut().retain(|it| it.0.strong_count() > 0));
    }
}

impl State {
    #[cold]
    fn new(library: &Arc<Library>) -> Self {
        Self {
            library: Arc::clone(library),
            opened: None,
            coming: None,
            user: String::new(),
            is_in_transaction: false,
            calls: None,
            stride: 1,
            untimed: 0,
        }
    }

    /// Whether the exit keeps the change.
    #[inline(always)]
    pub fn on_change(&mut self, table: &Described, call: &mut Call<'_>) -> Result<bool> {
        if let Some((position, time)) = self.coming {
            self.on_begin(position, time)?;
        }
        let answer = self.timed(|opened| opened.on_change(table, call))?;
        match answer.result {
            TAPLINE_EXIT_KEEP | TAPLINE_EXIT_DROP if call.mistake.is_none() => {
                Ok(answer.result == TAPLINE_EXIT_KEEP)
            }
            _ => Err(self.stopped_at(call, answer)),
        }
    }

    fn on_begin(&mut self, position: Position, commit_time: u64) -> Result<()> {
        self.coming = None;
        let user = std::mem::take(&mut self.user);
        let answer = self.timed(|opened| opened.on_begin(position, commit_time, &user))?;
        self.user = user;
        self.check(answer, || {
            format!("at the start of the transaction at {position}")
        })?;
        self.is_in_transaction = true;
        Ok(())
    }

    #[inline(always)]
    fn timed(&mut self, call: impl FnOnce(&mut Opened) -> Answer) -> Result<Answer> {
        match (&mut self.opened, &self.calls) {
            (Some(opened), Some(calls)) if self.untimed > 0 => {
                self.untimed -= 1;
                calls.store(calls.load(Relaxed) + 1, Relaxed);
                Ok(call(opened))
            }
            _ => self.sampled(call),
        }
    }

    #[inline(never)]
    fn sampled(&mut self, call: impl FnOnce(&mut Opened) -> Answer) -> Result<Answer> {
        let opened = match &mut self.opened {
            Some(opened) => opened,
            none => none.insert(self.library.open()?),
        };
        let Some(work) = self.library.work.get() else {
            return Ok(call(opened));
        };
        (self.calls.get_or_insert_with(|| work.new_count())).fetch_add(1, Relaxed);
        let began = Instant::now();
        let (answer, spent) = (call(opened), began.elapsed());
        let stands_for = self.stride - self.untimed;
        (work.nanoseconds).fetch_add((spent * stands_for).as_nanos() as u64, Relaxed);
        self.stride = if spent < QUICK { SAMPLED } else { 1 };
        self.untimed = self.stride - 1;
        Ok(answer)
    }

    /// A transaction that has begun and will not end closes the exit, as its header promises.
    #[inline]
    fn give_up(&mut self) {
        self.coming = None;
        if std::mem::take(&mut self.is_in_transaction) {
            self.opened = None;
        }
    }

    fn check(&self, answer: Answer, place: impl FnOnce() -> String) -> Result<()> {
        match answer.result {
            TAPLINE_EXIT_KEEP => Ok(()),
            _ => Err(self.stopped(&place(), &answer.reason())),
        }
    }

    #[cold]
    fn stopped_at(&self, call: &mut Call<'_>, answer: Answer) -> Error {
        let table = call.schema.hints.role.shown_name(&call.schema.name);
        let place = format!("at a row of {} ({})", cited(table), call.key());
        let mistake = call.mistake.take().map(|mistake| format!("it {mistake}"));
        self.stopped(&place, &mistake.unwrap_or_else(|| answer.reason()))
    }

    fn stopped(&self, place: &str, reason: &str) -> Error {
        let message = format!(
            "the exit {} stopped the consumer {place}: {reason}",
            self.library.name
        );
        Error::new(ErrorKind::Exit, message).with_next_step(
            "mend the cause and start again: the exit will see that transaction anew",
        )
    }
}
