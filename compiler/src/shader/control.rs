//! Branches, loops, and the variables and arrays that carry values through them.

use super::ir::{AtomicOp, Code};
use super::{Builder, Operand, Ty, Val};

/// The memory of a variable or array: one local, or one for each word of an emulated integer.
#[derive(Clone, Copy, Debug)]
struct Storage<'k> {
    ty: Ty,
    first: Val<'k>,
    high: Option<Val<'k>>,
}

impl<'k> Storage<'k> {
    fn new(k: &'k Builder, ty: Ty, length: Option<u32>, shared: bool) -> Self {
        let local = |ty| k.effect(Code::Local { length, shared }, ty, &[]);
        if k.emulates(ty) {
            Self { ty, first: local(Ty::U32), high: Some(local(Ty::U32)) }
        } else {
            Self { ty, first: local(ty), high: None }
        }
    }

    fn get(self, index: &[Val<'k>]) -> Val<'k> {
        let get = |local: Val<'k>| local.k.effect(Code::Get, local.ty, &[&[local], index].concat());
        self.high.map_or_else(|| get(self.first), |high| Val::from_words(self.ty, get(self.first), get(high)))
    }

    fn set(self, index: &[Val<'k>], value: impl Operand<'k>) {
        let k = self.first.k;
        let value = value.or_typed(k, self.ty);
        assert_eq!(value.ty, self.ty, "a variable is set to a value of another type");
        let set = |local, value| k.keep_with(local, k.effect(Code::Set, Ty::Bool, &[&[local, value], index].concat()));
        if let Some(high) = self.high {
            let words = value.words();
            set(self.first, words.0);
            set(high, words.1);
        } else {
            set(self.first, value);
        }
    }
}

/// A variable of one invocation.
#[derive(Clone, Copy, Debug)]
pub struct Var<'k>(Storage<'k>);

impl<'k> Var<'k> {
    pub fn get(self) -> Val<'k> {
        self.0.get(&[])
    }

    pub fn set(self, value: impl Operand<'k>) {
        self.0.set(&[], value);
    }
}

/// An array of one invocation, or of one workgroup. It starts undefined, and indices must be in bounds.
#[derive(Clone, Copy, Debug)]
pub struct Array<'k>(Storage<'k>);

impl<'k> Array<'k> {
    /// The instruction that declares it.
    pub(super) fn local(self) -> Val<'k> {
        self.0.first
    }

    pub fn get(self, index: impl Operand<'k>) -> Val<'k> {
        self.0.get(&[self.0.first.k.index(index)])
    }

    pub fn set(self, index: impl Operand<'k>, value: impl Operand<'k>) {
        self.0.set(&[self.0.first.k.index(index)], value);
    }

    /// Updates an element of a shared array of 32-bit integers, and gives its old value.
    pub fn atomic(self, op: AtomicOp, index: impl Operand<'k>, value: impl Operand<'k>) -> Val<'k> {
        let Storage { ty, first: local, .. } = self.0;
        let shared = matches!(local.code(), Code::Local { shared: true, .. });
        assert!(shared && matches!(ty, Ty::U32 | Ty::I32) && op != AtomicOp::CompareExchange, "a bad atomic {op:?}");
        let old = local.k.effect(Code::SharedAtomic(op), ty, &[local, local.like(value), local.k.index(index)]);
        local.k.keep_with(local, old);
        old
    }
}

impl Builder {
    /// An operand that must be a `U32`.
    pub(super) fn index<'k>(&'k self, index: impl Operand<'k>) -> Val<'k> {
        self.u32(0).like(index)
    }

    /// A place in a buffer: a `U32`, or where the target takes pointers also a `U64`.
    pub(super) fn position<'k>(&'k self, index: impl Operand<'k>) -> Val<'k> {
        let index = index.or_typed(self, Ty::U32);
        if index.ty == Ty::U64 { index } else { self.index(index) }
    }

    /// Keeps `companion` in the kernel whenever `owner` is kept.
    pub(super) fn keep_with(&self, owner: Val, companion: Val) {
        self.state.borrow_mut().companions.entry(owner.id).or_default().push(companion.id);
    }

    /// A new variable, set to `initial` at this place.
    pub fn var<'k>(&'k self, initial: Val<'k>) -> Var<'k> {
        let var = Var(Storage::new(self, initial.ty, None, false));
        var.set(initial);
        var
    }

    /// An array private to each invocation.
    pub fn array(&self, ty: Ty, length: u32) -> Array<'_> {
        Array(Storage::new(self, ty, Some(length.max(1)), false))
    }

    /// An array that the workgroup shares.
    pub fn shared(&self, ty: Ty, length: u32) -> Array<'_> {
        Array(Storage::new(self, ty, Some(length.max(1)), true))
    }

    /// Builds `body` in the region that `marker` opens.
    pub(super) fn region<T>(&self, marker: Val, body: impl FnOnce() -> T) -> T {
        self.state.borrow_mut().open.push(marker.id);
        let result = body();
        self.state.borrow_mut().open.pop();
        result
    }

    /// Adds a later marker of the construct that `opener` began.
    pub(super) fn marker<'k>(&'k self, opener: Val<'k>, code: Code, args: &[Val<'k>]) -> Val<'k> {
        let marker = self.effect(code, Ty::Bool, args);
        self.keep_with(opener, marker);
        self.keep_with(marker, opener);
        marker
    }

    /// Runs `body` where the condition holds.
    pub fn when<'k>(&'k self, condition: Val<'k>, body: impl FnOnce()) {
        self.branch(condition, body, || ());
    }

    /// Runs one of two bodies.
    pub fn branch<'k>(&'k self, condition: Val<'k>, if_true: impl FnOnce(), if_false: impl FnOnce()) {
        assert_eq!(condition.ty, Ty::Bool, "a condition is not a boolean");
        match condition.as_bits() {
            Some(0) => if_false(),
            Some(_) => if_true(),
            None => {
                let opener = self.effect(Code::If, Ty::Bool, &[condition]);
                self.region(opener, if_true);
                self.region(self.marker(opener, Code::Else, &[]), if_false);
                self.marker(opener, Code::EndIf, &[]);
            }
        }
    }

    /// The values of one of two bodies; only that one runs.
    pub fn choose<'k>(
        &'k self,
        condition: Val<'k>,
        if_true: impl FnOnce() -> Vec<Val<'k>>,
        if_false: impl FnOnce() -> Vec<Val<'k>>,
    ) -> Vec<Val<'k>> {
        if let Some(holds) = condition.as_bits() {
            return if holds == 1 { if_true() } else { if_false() };
        }
        let results = std::cell::OnceCell::<Vec<Var>>::new();
        let give = |values: Vec<Val<'k>>| {
            let declare = |value: &Val| Var(Storage::new(self, value.ty, None, false));
            let results = results.get_or_init(|| values.iter().map(declare).collect());
            assert_eq!(results.len(), values.len(), "the branches give different numbers of values");
            results.iter().zip(values).for_each(|(result, value)| result.set(value));
        };
        self.branch(condition, || give(if_true()), || give(if_false()));
        results.get().into_iter().flatten().map(|result| result.get()).collect()
    }

    /// Runs `body` for as long as `condition` holds before it.
    pub fn while_loop<'k>(&'k self, condition: impl FnOnce() -> Val<'k>, body: impl FnOnce()) {
        // A later store in the body comes before the loads of the next iteration.
        let versions = || Vec::from_iter(self.state.borrow().slots.iter().map(|slot| slot.version));
        self.forget_loads();
        let (before, opener) = (versions(), self.effect(Code::Loop, Ty::Bool, &[]));
        self.region(opener, || {
            let condition = condition();
            assert_eq!(condition.ty, Ty::Bool, "a condition is not a boolean");
            self.marker(opener, Code::While, &[condition]);
            body();
        });
        self.marker(opener, Code::EndLoop, &[]);
        if versions() == before {
            // It stored nothing, so the loads before it still hold.
            self.state.borrow_mut().slots.iter_mut().for_each(|slot| slot.version -= 1);
        }
    }

    /// Runs `body` for `start`, `start + step`, ... below `end`. The counter must not overflow.
    pub fn for_range<'k>(
        &'k self,
        start: impl Operand<'k>,
        end: impl Operand<'k>,
        step: impl Operand<'k>,
        body: impl FnOnce(Val<'k>),
    ) {
        let (start, end, step) = (self.index(start), self.index(end), self.index(step));
        if let (Some(end), Some(step)) = (end.as_u32(), step.as_u32())
            && end <= step.saturating_add(start.as_u32().unwrap_or(0))
        {
            return self.when(start.lt(end), || body(start));
        }
        // The test comes last: lavapipe runs what follows a failed test once more, with no lane active, and a load
        // through an address is made all the same.
        let iteration = |counter: Var<'k>| {
            let position = counter.get();
            body(position);
            counter.set(position + step);
            (position + step).lt(end)
        };
        self.when(start.lt(end), || {
            let counter = self.var(start);
            self.while_loop(|| iteration(counter), || {});
        });
    }
}
