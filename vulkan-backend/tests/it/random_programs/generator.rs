//! Makes a program from a seed.
//!
//! A program is a row of steps, each of which adds a few instructions on earlier values. Each step has a seed of its
//! own, so leaving one out changes little else. Floats only ever hold integers that are small enough for every sum
//! and product to be exact in any order, so results can be compared for equality.

use std::collections::BTreeSet;

use fastrand::Rng;
use vulkhlo_core::interpreter::convert;
use vulkhlo_core::ir::{
    Alias, BinaryOp, Builder, CompId, Computation, Direction, Element, InstrId, Module, Op, SliceAxis, Tensor,
    TensorType, Type, UnaryOp,
};
use vulkhlo_core::{Dim, SymbolValues};

use super::{arithmetic, contraction, control, indexing, movement, reduction};

/// Every float type holds the integers up to this, and any value can be wrapped into them.
pub const SMALL: f64 = 8.0;

/// Adds instructions and gives the new values, or none if it does not apply to the operand.
pub type Step = fn(&mut Generator, Var) -> Option<Vec<Var>>;

/// Each kind of step, with its weight.
const STEPS: [&[(u32, Step)]; 6] =
    [arithmetic::STEPS, movement::STEPS, indexing::STEPS, reduction::STEPS, contraction::STEPS, control::STEPS];

#[derive(Clone)]
pub struct Recipe {
    pub seed: u64,
    has_f64: bool,
    /// The seeds of the steps that are left out.
    skipped: BTreeSet<u64>,
    /// The longest that a new axis may be.
    max_size: usize,
}

pub struct Program {
    pub module: Module,
    pub inputs: Vec<Tensor>,
    steps: Vec<u64>,
}

pub type Simplification = Box<dyn Fn(&Recipe) -> Recipe>;

impl Recipe {
    pub fn new(seed: u64, has_f64: bool) -> Self {
        Self { seed, has_f64, skipped: BTreeSet::new(), max_size: 8192 }
    }

    pub fn simplifications(&self) -> Vec<Simplification> {
        let skip = |step: u64| -> Simplification {
            Box::new(move |recipe| Self { skipped: &recipe.skipped | &BTreeSet::from([step]), ..recipe.clone() })
        };
        let cap = |max_size: usize| -> Simplification {
            Box::new(move |recipe| Self { max_size: max_size.min(recipe.max_size), ..recipe.clone() })
        };
        let sizes = [130, 33, 9, 3].into_iter().filter(|&size| size < self.max_size);
        self.cook().steps.into_iter().rev().map(skip).chain(sizes.map(cap)).collect()
    }

    pub fn cook(&self) -> Program {
        let mut rng = Rng::with_seed(self.seed);
        let mut generator = Generator {
            recipe: self.clone(),
            max_count: if rng.u32(..12) == 0 { 40_000 } else { 1_500 },
            symbols: SymbolValues::default(),
            rng,
            computations: Vec::new(),
            scope: Scope::new("main"),
            depth: 0,
            inputs: Vec::new(),
            steps: Vec::new(),
        };
        generator.first_inputs();
        let count = if generator.one_in(12) { 12 } else { generator.rng.usize(1..7) };
        generator.run_steps(count);
        generator.finish()
    }
}

/// A tensor of the program.
#[derive(Clone, Copy)]
pub struct Var {
    pub id: InstrId,
    /// For a float, a bound on the magnitude of its elements.
    pub bound: f64,
}

/// A computation under construction.
struct Scope {
    builder: Builder,
    /// What steps may take as operands, each with a key that stays the same when other steps are left out.
    pool: Vec<(u64, Var)>,
}

impl Scope {
    fn new(name: &str) -> Self {
        Self { builder: Builder::new(name), pool: Vec::new() }
    }
}

pub struct Generator {
    recipe: Recipe,
    pub rng: Rng,
    /// About the most elements that a tensor may have.
    pub max_count: usize,
    symbols: SymbolValues,
    computations: Vec<Computation>,
    scope: Scope,
    /// How many computations the current one is inside of.
    pub depth: usize,
    inputs: Vec<Tensor>,
    steps: Vec<u64>,
}

fn mix(a: u64, b: u64) -> u64 {
    Rng::with_seed(a ^ b).u64(..)
}

/// The program as a whole.
impl Generator {
    fn first_inputs(&mut self) {
        let (element, mut dims) = (self.any_element(), self.any_dims());
        let axis = self.rng.usize(..dims.len().max(1));
        if self.one_in(5) && dims.get(axis).is_some_and(|size| *size != 0) {
            self.symbols = SymbolValues::default().with("n", self.size(&dims[axis]) as i64);
            dims[axis] = Dim::symbol("n");
        }
        for _ in 0..self.rng.usize(1..3) {
            let input = self.input(element, &dims);
            self.offer(input);
        }
    }

    pub fn run_steps(&mut self, count: usize) {
        let seeds: Vec<u64> = (0..count).map(|_| self.rng.u64(..)).collect();
        let outer = self.rng.clone();
        for seed in seeds {
            if !self.recipe.skipped.contains(&seed) {
                self.steps.push(seed);
                self.rng = Rng::with_seed(seed);
                self.run_step();
            }
        }
        self.rng = outer;
    }

    fn run_step(&mut self) {
        let steps: Vec<Step> =
            STEPS.concat().into_iter().flat_map(|(weight, step)| vec![step; weight as usize]).collect();
        loop {
            let (step, operand) = (self.choose(&steps), self.pick());
            if let Some(results) = step(self, operand) {
                return results.into_iter().for_each(|result| self.offer(result));
            }
        }
    }

    /// The results are the values that nothing reads, and a few others. Some may take an input's memory.
    fn finish(mut self) -> Program {
        let read: BTreeSet<_> = self.scope.builder.instrs().iter().flat_map(|instr| instr.operands.clone()).collect();
        let results = self.scope.pool.iter().filter(|(key, var)| key % 8 == 0 || !read.contains(&var.id));
        let results: Vec<Var> = results.map(|&(_, var)| var).collect();
        let types: Vec<_> = results.iter().map(|&result| self.ty(result)).collect();
        let root = self.tuple(&results);
        let entry = self.scope.builder.finish(root).unwrap();
        let mut aliases: Vec<Alias> = Vec::new();
        for (input, ty) in entry.parameter_types().enumerate() {
            let is_free = |output: usize| aliases.iter().all(|alias| alias.output != Some(output));
            let output = (0..types.len()).rfind(|&output| ty.as_tensor() == Some(&types[output]) && is_free(output));
            if self.rng.bool() {
                aliases.push(Alias { input, output: output.filter(|_| self.rng.bool()) });
            }
        }
        self.computations.push(entry);
        let module = Module { aliases, ..Module::new("random", self.computations) }.checked().unwrap();
        Program { module, inputs: self.inputs, steps: self.steps }
    }

    /// Builds a computation that `body` gives the root of.
    pub fn computation(&mut self, name: &str, body: impl FnOnce(&mut Self) -> InstrId) -> CompId {
        let outer = std::mem::replace(&mut self.scope, Scope::new(name));
        self.depth += 1;
        let root = body(self);
        self.depth -= 1;
        self.computations.push(std::mem::replace(&mut self.scope, outer).builder.finish(root).unwrap());
        CompId::new(self.computations.len() - 1)
    }

    /// A computation on scalars of the given types.
    pub fn function(&mut self, parameters: &[Element], body: impl FnOnce(&mut Self, &[Var]) -> Vec<Var>) -> CompId {
        self.computation("function", |g| {
            let scalar = |&element: &Element| Var { id: g.parameter(TensorType::scalar(element).into()), bound: 0.0 };
            let parameters: Vec<_> = parameters.iter().map(scalar).collect();
            match body(g, &parameters)[..] {
                [one] => one.id,
                ref results => g.tuple(results),
            }
        })
    }
}

/// The number of elements, with an empty axis counted as 1, so that the others stay small beside it.
fn bulk(sizes: impl Iterator<Item = usize>) -> usize {
    sizes.map(|size| size.max(1)).product()
}

/// Choices.
impl Generator {
    pub fn one_in(&mut self, n: u32) -> bool {
        self.rng.u32(..n) == 0
    }

    pub fn choose<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())].clone()
    }

    /// Mostly `usual`, and otherwise a number up to `most`.
    pub fn mostly(&mut self, usual: usize, most: usize) -> usize {
        let other = self.rng.usize(usual..=most);
        if self.one_in(3) { other } else { usual }
    }

    pub fn permutation(&mut self, length: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..length).collect();
        self.rng.shuffle(&mut order);
        order
    }

    /// Some of the numbers below `length`, in order.
    pub fn subset(&mut self, length: usize) -> Vec<usize> {
        (0..length).filter(|_| self.rng.bool()).collect()
    }

    pub fn any_axis(&mut self, x: Var) -> Option<usize> {
        self.rng.choice(0..self.dims(x).len())
    }

    pub fn any_element(&mut self) -> Element {
        use Element::*;
        let element = match self.rng.u32(..11) {
            0..4 => F32,
            4..6 => S32,
            6 => self.choose(&[S4, U4, S2, U2, F4E2M1Fn]),
            _ => self.choose(&[Pred, S8, S16, S64, U8, U16, U32, U64, F16, F16, Bf16, Bf16, F64, F8E4M3Fn]),
        };
        if element == F64 && !self.recipe.has_f64 { F32 } else { element }
    }

    /// A size from 1 to `most`, often near a power of two.
    pub fn any_size(&mut self, most: usize) -> usize {
        let near_power = (1usize << self.rng.u32(2..=most.max(4).ilog2())) + self.choose(&[0, 1, 1, 2]) - 1;
        let options = [self.rng.usize(1..=5), self.rng.usize(1..=12), self.rng.usize(1..=most.max(1)), near_power];
        self.choose(&options).clamp(1, most.clamp(1, self.recipe.max_size))
    }

    pub fn any_dims(&mut self) -> Vec<Dim> {
        let mut sizes: Vec<usize> = Vec::new();
        for _ in 0..self.choose(&[0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5]) {
            let size = self.any_size(self.max_count / bulk(sizes.iter().copied()));
            sizes.push(if self.one_in(150) { 0 } else { size });
        }
        self.rng.shuffle(&mut sizes);
        sizes.into_iter().map(Dim::from).collect()
    }

    /// How many times larger than `x` a new tensor may be.
    pub fn room(&self, x: Var) -> usize {
        self.max_count / bulk(self.dims(x).iter().map(|dim| self.size(dim)))
    }

    pub fn offer(&mut self, var: Var) {
        self.scope.pool.push((self.rng.u64(..), var));
    }

    /// Often the newest value, which makes chains.
    pub fn pick(&mut self) -> Var {
        self.pick_where(|_| true).unwrap()
    }

    pub fn pick_where(&mut self, fits: impl Fn(&TensorType) -> bool) -> Option<Var> {
        let (newest, salt) = (self.rng.bool(), self.rng.u64(..));
        let mut candidates = self.scope.pool.iter().filter(|(_, var)| fits(&self.ty(*var)));
        let picked = if newest { candidates.next_back() } else { candidates.max_by_key(|(key, _)| mix(*key, salt)) };
        picked.map(|&(_, var)| var)
    }

    /// Some value of the given type: one at hand, a new input, or one made from another.
    pub fn operand(&mut self, element: Element, dims: &[Dim]) -> Var {
        let (way, axes) = (self.rng.u32(..8), self.subset(dims.len()));
        let var = match (self.pick_where(|ty| ty.dims == dims), self.pick()) {
            (Some(var), _) if way < 5 => var,
            _ if way == 7 && axes.len() < dims.len() => {
                let source = self.operand(element, &axes.iter().map(|&axis| dims[axis].clone()).collect::<Vec<_>>());
                self.unary(Op::Broadcast { dims: dims.to_vec(), axes }, source)
            }
            _ if self.depth == 0 && way % 2 == 0 => self.input(element, dims),
            (_, other) => self.resize(other, dims),
        };
        self.convert(var, element)
    }

    /// An [`operand`](Self::operand) whose bound is [`SMALL`].
    pub fn small_operand(&mut self, element: Element, dims: &[Dim]) -> Var {
        let var = self.operand(element, dims);
        self.small(var)
    }

    fn input(&mut self, element: Element, dims: &[Dim]) -> Var {
        let ty = TensorType::new(element, dims);
        let data = self.random_tensor(element, ty.eval(&self.symbols).unwrap());
        self.inputs.push(data);
        Var { id: self.parameter(ty.into()), bound: SMALL }
    }

    pub fn random_tensor(&mut self, element: Element, sizes: Vec<usize>) -> Tensor {
        let mut rng = self.rng.fork();
        let range = match element {
            Element::Pred => 0..=1,
            _ if element.is_integer() && rng.bool() => i64::MIN..=i64::MAX,
            _ => -(SMALL as i64)..=SMALL as i64,
        };
        let values: Vec<_> = (0..sizes.iter().product()).map(|_: usize| rng.i64(range.clone())).collect();
        convert(&Tensor::from_slice(Element::S64, sizes, &values).unwrap(), element).unwrap()
    }
}

/// Instructions.
impl Generator {
    pub fn ty(&self, x: Var) -> TensorType {
        self.scope.builder.tensor(x.id).unwrap().clone()
    }

    pub fn element(&self, x: Var) -> Element {
        self.ty(x).element
    }

    pub fn dims(&self, x: Var) -> Vec<Dim> {
        self.ty(x).dims
    }

    /// The value that a size will have.
    pub fn size(&self, dim: &Dim) -> usize {
        dim.eval(&self.symbols).unwrap() as usize
    }

    pub fn count(&self, x: Var) -> usize {
        self.size(&self.ty(x).count())
    }

    pub fn parameter(&mut self, ty: Type) -> InstrId {
        self.scope.builder.parameter(ty).unwrap()
    }

    pub fn push(&mut self, op: Op, operands: &[InstrId]) -> InstrId {
        let id = self.scope.builder.push(op, operands, &self.computations);
        id.unwrap_or_else(|error| panic!("seed {}: {error}", self.recipe.seed))
    }

    /// An op whose result is no larger than its largest operand.
    pub fn add(&mut self, op: Op, operands: &[Var]) -> Var {
        let floats = operands.iter().filter(|&&x| self.element(x).is_float());
        let bound = floats.map(|x| x.bound).fold(1.0, f64::max);
        Var { id: self.push(op, &operands.iter().map(|x| x.id).collect::<Vec<_>>()), bound }
    }

    pub fn tuple(&mut self, members: &[Var]) -> InstrId {
        self.add(Op::Tuple, members).id
    }

    /// The results of an op on `count` tensors at once.
    pub fn results(&mut self, all: Var, count: usize) -> Vec<Var> {
        if count == 1 { vec![all] } else { self.members(all, count) }
    }

    pub fn members(&mut self, tuple: Var, count: usize) -> Vec<Var> {
        (0..count).map(|index| Var { id: self.push(Op::GetTupleElement(index), &[tuple.id]), ..tuple }).collect()
    }

    pub fn unary(&mut self, op: Op, x: Var) -> Var {
        self.add(op, &[x])
    }

    pub fn binary(&mut self, op: BinaryOp, a: Var, b: Var) -> Var {
        self.add(Op::Binary(op), &[a, b])
    }

    pub fn compare(&mut self, direction: Direction, a: Var, b: Var) -> Var {
        self.add(Op::Compare { direction, total_order: false }, &[a, b])
    }

    pub fn scalar(&mut self, element: Element, value: f64) -> Var {
        let tensor = convert(&Tensor::from_slice(Element::F64, Vec::new(), &[value]).unwrap(), element).unwrap();
        Var { bound: value.abs(), ..self.add(Op::Constant(tensor), &[]) }
    }

    /// `x op value`, with the bound of `x`.
    pub fn with_constant(&mut self, op: BinaryOp, x: Var, value: f64) -> Var {
        let mut constant = self.scalar(self.element(x), value);
        if !self.dims(x).is_empty() {
            constant = self.unary(Op::Broadcast { dims: self.dims(x), axes: Vec::new() }, constant);
        }
        Var { bound: x.bound, ..self.binary(op, x, constant) }
    }

    pub fn iota(&mut self, dims: &[Dim], axis: usize) -> Var {
        self.add(Op::Iota { ty: TensorType::new(Element::S32, dims), axis }, &[])
    }

    pub fn reshape(&mut self, x: Var, dims: &[Dim]) -> Var {
        if self.dims(x) == dims { x } else { self.unary(Op::Reshape { dims: dims.to_vec() }, x) }
    }

    /// The elements of `x`, repeated or cut short.
    pub fn resize(&mut self, x: Var, dims: &[Dim]) -> Var {
        let (have, want): (Dim, Dim) = (self.ty(x).count(), dims.iter().product());
        let mut flat =
            if self.count(x) == 0 { self.iota(&[&want + 1], 0) } else { self.reshape(x, std::slice::from_ref(&have)) };
        if (1..self.size(&want)).contains(&self.count(x)) {
            let copies = self.size(&want).div_ceil(self.count(x));
            let tiled = self.unary(Op::Broadcast { dims: vec![copies.into(), have.clone()], axes: vec![1] }, flat);
            flat = self.reshape(tiled, &[have * copies]);
        }
        if self.dims(flat)[0] != want {
            flat = self.unary(Op::Slice(vec![SliceAxis { start: Dim::ZERO, limit: want, stride: Dim::ONE }]), flat);
        }
        self.reshape(flat, dims)
    }
}

/// Keeping floats exact.
impl Generator {
    /// The magnitude up to which a type holds every integer.
    pub fn exact_up_to(element: Element) -> f64 {
        element.format().map_or(f64::INFINITY, |format| 2f64.powi(format.mantissa_bits.min(23) as i32 + 1))
    }

    /// A float wrapped into the small integers; anything else as it is.
    pub fn small(&mut self, x: Var) -> Var {
        if !self.element(x).is_float() || x.bound <= SMALL {
            return x;
        }
        let turns = self.with_constant(BinaryOp::Multiply, x, 1.0 / SMALL);
        let turns = self.unary(Op::Unary(UnaryOp::RoundEven), turns);
        let whole = self.with_constant(BinaryOp::Multiply, turns, SMALL);
        Var { bound: SMALL, ..self.binary(BinaryOp::Subtract, x, whole) }
    }

    pub fn convert(&mut self, mut x: Var, to: Element) -> Var {
        if self.element(x) == to {
            return x;
        }
        if to.is_float() && self.element(x).is_integer() {
            x = self.with_constant(BinaryOp::And, x, SMALL - 1.0);
        }
        if !self.element(x).is_float() {
            x.bound = SMALL;
        } else if x.bound > Self::exact_up_to(to) {
            x = self.small(x);
        }
        Var { bound: x.bound, ..self.unary(Op::Convert(to), x) }
    }

    /// `x`, made smaller or wider if need be, so that `factor` times its bound is exact.
    pub fn with_headroom(&mut self, x: Var, factor: f64) -> Var {
        let fits = |g: &Self, x: Var| x.bound * factor <= Self::exact_up_to(g.element(x));
        let x = if fits(self, x) { x } else { self.small(x) };
        if fits(self, x) { x } else { self.convert(x, Element::F32) }
    }

    /// Like [`with_headroom`](Self::with_headroom), and never `pred`.
    pub fn summable(&mut self, x: Var, terms: usize) -> Var {
        if self.element(x) == Element::Pred {
            self.convert(x, Element::S32)
        } else {
            self.with_headroom(x, terms as f64)
        }
    }
}
