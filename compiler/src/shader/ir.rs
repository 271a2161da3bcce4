//! The kernel IR: one flat list of instructions in SSA form, with markers for structured control flow.

use vulkhlo_core::ir::Element;

use super::Ty;

/// A finished kernel. Equal kernels can share a pipeline.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Kernel {
    pub(crate) workgroup_size: u32,
    pub(crate) subgroup_size: Option<u32>,
    pub(crate) slots: Vec<SlotUse>,
    pub(crate) sizes: u32,
    pub(crate) insts: Vec<Inst>,
}

impl Kernel {
    pub fn workgroup_size(&self) -> u32 {
        self.workgroup_size
    }

    /// The buffers that it takes, in the order of their creation.
    pub fn slots(&self) -> &[SlotUse] {
        &self.slots
    }

    /// The size of a subgroup, if its pipeline must have that one.
    pub fn subgroup_size(&self) -> Option<u32> {
        self.subgroup_size
    }

    /// Whether it has cooperative matrices.
    pub fn has_matrices(&self) -> bool {
        self.insts.iter().any(|inst| matches!(inst.ty, Ty::Matrix(_)))
    }

    /// Whether it reduces, converts or maps them, as only `VK_NV_cooperative_matrix2` can.
    pub fn has_matrix_functions(&self) -> bool {
        self.insts.iter().any(|inst| matches!(inst.code, Code::MatrixReduce(_) | Code::MatrixConvert | Code::MatrixMap))
    }

    pub fn has_integer_dots(&self) -> bool {
        self.insts.iter().any(|inst| inst.code == Code::Binary(Binary::Dot))
    }

    /// Whether it has the device's own conversions of `f16`.
    pub fn converts_halves(&self) -> bool {
        self.insts.iter().any(|inst| matches!(inst.code, Code::Unary(Unary::WidenHalf | Unary::NarrowToHalf)))
    }

    /// How many sizes it takes as push constants.
    pub fn sizes(&self) -> u32 {
        self.sizes
    }

    /// How many slots' addresses it takes as push constants.
    pub fn addresses(&self) -> u32 {
        self.slots.iter().filter(|slot| slot.addressed).count() as u32
    }

    /// Whether it picks among its slots and sizes as it runs, which only pointers allow.
    pub fn has_members(&self) -> bool {
        self.insts.iter().any(|inst| matches!(inst.code, Code::Member { .. } | Code::SizeAt(_)))
    }

    /// Whether descriptors will not do for it: it has members, or an index of 64 bits.
    pub fn needs_pointers(&self) -> bool {
        let is_wide =
            |inst: &Inst| inst.code.indexed_slot().is_some() && self.insts[inst.args[0].index()].ty == Ty::U64;
        self.has_members() || self.insts.iter().any(is_wide)
    }

    /// The size of the arrays that its workgroup shares.
    pub fn shared_bytes(&self) -> u64 {
        let bytes = |inst: &Inst| match inst.code {
            Code::Local { length: Some(length), shared: true } => u64::from(length) * inst.ty.shared_bytes(),
            _ => 0,
        };
        self.insts.iter().map(bytes).sum()
    }

    /// Whether a write to a buffer can be followed by a barrier, which must then make it visible.
    pub(crate) fn shares_through_buffers(&self) -> bool {
        let (mut depth, mut wrote, mut barrier_in_loop) = (0, false, false);
        self.insts.iter().any(|inst| {
            match inst.code {
                Code::Loop => depth += 1,
                Code::EndLoop => depth -= 1,
                Code::Store(_) | Code::Atomic(..) => wrote = true,
                _ => {}
            }
            let barrier = inst.code == Code::Barrier { buffers: true } || barrier_in_loop;
            barrier_in_loop = barrier && depth > 0;
            barrier && wrote
        })
    }

    pub fn instructions(&self) -> &[Inst] {
        &self.insts
    }
}

/// What a kernel does with one of its buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct SlotUse {
    pub element: Element,
    /// Whether it is read, unless that is known to come after a write.
    pub read: bool,
    pub written: bool,
    /// Whether it is accessed through a binding.
    pub bound: bool,
    /// Whether it is read through its device address, which is then a push constant.
    pub addressed: bool,
}

/// An instruction, by its position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Id(pub u32);

impl Id {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Inst {
    pub code: Code,
    /// The type of the result. It is `Bool` where there is no result.
    pub ty: Ty,
    pub args: Vec<Id>,
}

/// What an instruction does. The comments list the arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Code {
    /// Its bits, zero-extended.
    Constant(u64),
    /// A word of the push constants.
    Size(u32),
    /// `number`: the size that many after this one.
    SizeAt(u32),
    /// `number`, below `members` and the same in the whole workgroup. The slots from `first` on are `count` for each
    /// member in turn. From here on, the first member's stand for those of the member with this number.
    Member {
        first: u32,
        count: u32,
        members: u32,
    },
    /// The device address of a slot.
    Address(u32),
    Builtin(Builtin),
    /// A variable, or an array of the given length.
    Local {
        length: Option<u32>,
        shared: bool,
    },

    Unary(Unary),
    Binary(Binary),
    Compare(Comparison),
    /// `condition, if_true, if_false`.
    Select,
    /// A strict one may be fused, but not rearranged with its neighbours.
    MulAdd {
        strict: bool,
    },
    Cast,
    Bitcast,
    /// `low, high`: a 64-bit value from its words.
    Join,
    /// A word of a 64-bit value: 0 is the low one.
    Word(u32),

    /// `index`, in units. It gives a word, or a vector of them.
    Load(Access),
    /// `address`. It gives a unit of at most a word, zero-extended.
    LoadAt(Access),
    /// A word of a vector.
    Extract(u32),
    /// `word...`: a vector. Of one scalar, a matrix that has it everywhere.
    Compose,
    /// `index, word...`.
    Store(Access),
    /// `index, value`, and `expected` for a compare-and-exchange.
    Atomic(u32, AtomicOp),
    /// `local`, and `index` for an array.
    Get,
    /// `local, value`, and `index` for an array.
    Set,
    /// `local, value, index`.
    SharedAtomic(AtomicOp),
    /// It orders accesses to shared arrays, and to buffers if it says so.
    Barrier {
        buffers: bool,
    },

    SubgroupReduce(GroupOp),
    /// `value, lane`.
    Shuffle,
    /// `value, mask`.
    ShuffleXor,
    /// `array, start, stride`, both in the array's elements.
    MatrixLoad {
        column_major: bool,
    },
    /// `array, start, stride, matrix`, row by row.
    MatrixStore,
    /// `a, b, accumulator`.
    MatrixMulAdd,
    /// `a, b`: element by element.
    MatrixMul,
    /// `accumulator`: each row's sum or maximum, in all its columns. A NaN is the maximum.
    MatrixReduce(GroupOp),
    /// `accumulator`: the same numbers as a left operand.
    MatrixConvert,
    /// Starts a function of the elements of so many accumulators. It ends with `Return`, and `MatrixMap` follows.
    Function(u32),
    /// Of the function: the row, the column, and then the element of each matrix.
    Parameter(u32),
    /// `value`.
    Return,
    /// `accumulator...`: the function's value at each place.
    MatrixMap,

    /// `condition`. Always followed by `Else` and `EndIf`.
    If,
    Else,
    EndIf,
    /// Always followed by `While` and `EndLoop`.
    Loop,
    /// `condition`: leaves the loop unless it holds.
    While,
    EndLoop,
}

impl Code {
    /// The slot that it reads or writes by an index.
    pub fn indexed_slot(self) -> Option<u32> {
        match self {
            Self::Load(Access { slot, .. }) | Self::Store(Access { slot, .. }) | Self::Atomic(slot, _) => Some(slot),
            _ => None,
        }
    }

    /// Whether its result follows from its arguments alone.
    pub fn is_arithmetic(self) -> bool {
        use Code::*;
        matches!(self, Unary(_) | Binary(_) | Compare(_) | Select | MulAdd { .. } | Cast | Bitcast)
            || matches!(self, Join | Word(_) | Extract(_) | Compose)
    }

    /// Whether it is available everywhere in the kernel, wherever it was first asked for.
    pub fn is_global(self) -> bool {
        matches!(self, Self::Constant(_) | Self::Size(_) | Self::Address(_) | Self::Builtin(_) | Self::Local { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Builtin {
    LocalId,
    WorkgroupId(u32),
    SubgroupId,
    SubgroupLane,
    SubgroupCount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Unary {
    Negate,
    Not,
    Abs,
    Floor,
    Ceil,
    Trunc,
    RoundEven,
    Sqrt,
    InverseSqrt,
    Exp2,
    /// Of a `U32`.
    CountOnes,
    /// Of a `U32`: the position of the highest set bit, or all ones.
    HighestBit,
    /// The f16 in the low half of a `U32`, as `F32`.
    UnpackHalf,
    /// The same by the device's `f16` type, and the way back, where the target converts halves.
    WidenHalf,
    NarrowToHalf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// The high word of a product of `U32`s.
    MulHigh,
    /// The sum of the products of two words' bytes, which are signed if the words are.
    Dot,
    Div,
    /// Of unsigned integers only: Vulkan leaves the remainder of negative ones undefined.
    Rem,
    Min,
    Max,
    And,
    Or,
    Xor,
    /// The amount is a `U32`, as for `Shr`.
    Shl,
    Shr,
}

/// Only `Differs` holds for NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Comparison {
    Equals,
    Differs,
    Less,
    AtMost,
}

impl Comparison {
    #[inline]
    pub fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        match self {
            Self::Equals => a == b,
            Self::Differs => a != b,
            Self::Less => a < b,
            Self::AtMost => a <= b,
        }
    }
}

/// A slot, seen as an array of units of 1, 2, 4, 8 or 16 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Access {
    pub slot: u32,
    pub bytes: u32,
}

/// An atomic update of a word, which gives the word's old value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum AtomicOp {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Exchange,
    /// Only through [`Builder::compare_exchange`](super::Builder::compare_exchange).
    CompareExchange,
}

/// How a subgroup combines its lanes. `Min` and `Max` of floats may drop NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum GroupOp {
    Add,
    Mul,
    Min,
    Max,
    And,
    Or,
    Xor,
}
