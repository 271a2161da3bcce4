//! A SPIR-V module with one entry point, assembled section by section.

use std::collections::{BTreeSet, HashMap};
use std::mem::{replace, take};

use spirv::{
    AddressingModel, Capability, Decoration, ExecutionMode, ExecutionModel, GlslStd450Op, MemoryAccess, MemoryModel,
    Op, SelectionControl, StorageClass, Word,
};

use crate::shader::Ty;

const VERSION_1_3: Word = 0x0001_0300;
const VERSION_1_6: Word = 0x0001_0600;
const MATRIX_2: &str = "SPV_NV_cooperative_matrix2";
const GLSL: Word = 1;
const MAIN: Word = 2;
const FIRST_BLOCK: Word = 3;

/// A sequence of instructions.
#[derive(Default)]
pub(super) struct Section(Vec<Word>);

impl Section {
    pub fn push(&mut self, op: Op, operands: &[Word]) {
        self.0.push((operands.len() as Word + 1) << 16 | op as Word);
        self.0.extend(operands);
    }
}

/// A literal string: zero-terminated and padded to whole words.
fn text(string: &str) -> Vec<Word> {
    let mut words = vec![0; string.len() / 4 + 1];
    for (position, byte) in string.bytes().enumerate() {
        words[position / 4] |= Word::from(byte) << (position % 4 * 8);
    }
    words
}

/// The function that was being written when another began, and the other's first instructions.
pub(super) struct Caller {
    variables: Section,
    body: Section,
    block: Word,
    header: Section,
}

#[derive(Default)]
pub(super) struct Module {
    /// Whether the float operation that is being written goes without `NoContraction`.
    pub may_contract: bool,
    /// Whether a unit of 8 bytes is one integer. Lavapipe stores each component of a vector apart.
    pub has_wide_units: bool,
    last_id: Word,
    capabilities: BTreeSet<Capability>,
    extensions: BTreeSet<&'static str>,
    /// The variables outside of functions.
    interface: Vec<(StorageClass, Word)>,
    modes: Section,
    decorations: Section,
    globals: Section,
    declared: HashMap<(Op, Vec<Word>), Word>,
    /// The finished functions, which come before the entry point.
    functions: Section,
    variables: Section,
    body: Section,
    /// The label of the block being written.
    block: Word,
}

impl Module {
    pub fn new() -> Self {
        Self { last_id: FIRST_BLOCK, block: FIRST_BLOCK, capabilities: [Capability::Shader].into(), ..Self::default() }
    }

    pub fn id(&mut self) -> Word {
        self.last_id += 1;
        self.last_id
    }

    pub fn require(&mut self, capability: Capability) {
        self.capabilities.insert(capability);
    }

    pub fn extension(&mut self, name: &'static str) {
        self.extensions.insert(name);
    }

    pub fn require_matrix2(&mut self, capability: Capability) {
        self.extension(MATRIX_2);
        self.require(capability);
    }

    pub fn mode(&mut self, mode: ExecutionMode, operands: &[Word]) {
        self.modes.push(Op::ExecutionMode, &[&[MAIN, mode as Word], operands].concat());
    }

    pub fn decorate(&mut self, target: Word, decoration: Decoration, operands: &[Word]) {
        self.decorations.push(Op::Decorate, &[&[target, decoration as Word], operands].concat());
    }

    pub fn decorate_member(&mut self, structure: Word, member: Word, decoration: Decoration, operands: &[Word]) {
        self.decorations.push(Op::MemberDecorate, &[&[structure, member, decoration as Word], operands].concat());
    }

    /// A type that is distinct from every other, so that it can be decorated.
    pub fn fresh_type(&mut self, op: Op, operands: &[Word]) -> Word {
        let id = self.id();
        self.globals.push(op, &[&[id], operands].concat());
        id
    }

    /// A type, declared once.
    pub fn type_of(&mut self, op: Op, operands: &[Word]) -> Word {
        self.once(op, operands, |module| module.fresh_type(op, operands))
    }

    fn once(&mut self, op: Op, operands: &[Word], declare: impl FnOnce(&mut Self) -> Word) -> Word {
        let key = (op, operands.to_vec());
        self.declared.get(&key).copied().unwrap_or_else(|| {
            let id = declare(self);
            self.declared.insert(key, id);
            id
        })
    }

    pub fn ty(&mut self, ty: Ty) -> Word {
        match ty {
            Ty::U64 | Ty::I64 => self.require(Capability::Int64),
            Ty::F64 => self.require(Capability::Float64),
            _ => {}
        }
        match ty {
            Ty::Bool => self.type_of(Op::TypeBool, &[]),
            Ty::Vector(words) => self.vector(Ty::U32, words.into()),
            Ty::Matrix(matrix) => self.matrix_type(matrix),
            Ty::F32 | Ty::F64 => self.type_of(Op::TypeFloat, &[ty.bits()]),
            _ => self.type_of(Op::TypeInt, &[ty.bits(), ty.is_signed().into()]),
        }
    }

    pub fn half(&mut self) -> Word {
        self.require(Capability::Float16);
        self.type_of(Op::TypeFloat, &[16])
    }

    /// A vector, or the scalar if the length is 1.
    pub fn vector(&mut self, ty: Ty, length: u32) -> Word {
        let scalar = self.ty(ty);
        if length == 1 { scalar } else { self.type_of(Op::TypeVector, &[scalar, length]) }
    }

    pub fn pointer(&mut self, class: StorageClass, pointee: Word) -> Word {
        self.type_of(Op::TypePointer, &[class as Word, pointee])
    }

    /// Whether the module has Vulkan's memory model, in which only marked accesses are ordered by barriers.
    pub fn has_vulkan_memory(&self) -> bool {
        self.capabilities.contains(&Capability::VulkanMemoryModel)
    }

    /// The memory operands of a load or store; `shared` says whether other invocations use the same memory.
    pub fn access(&self, shared: bool) -> &'static [Word] {
        const NON_PRIVATE: &[Word] = &[MemoryAccess::NON_PRIVATE_POINTER.bits()];
        if shared && self.has_vulkan_memory() { NON_PRIVATE } else { &[] }
    }

    pub fn load(&mut self, ty: Word, pointer: Word, shared: bool) -> Word {
        self.value(Op::Load, ty, &[&[pointer], self.access(shared)].concat())
    }

    pub fn store(&mut self, pointer: Word, value: Word, shared: bool) {
        self.statement(Op::Store, &[&[pointer, value], self.access(shared)].concat());
    }

    /// An interface block whose members lie 4 bytes apart.
    pub fn block_type(&mut self, members: &[Word]) -> Word {
        let block = self.fresh_type(Op::TypeStruct, members);
        self.decorate(block, Decoration::Block, &[]);
        for member in 0..members.len() as Word {
            self.decorate_member(block, member, Decoration::Offset, &[4 * member]);
        }
        block
    }

    pub fn constant(&mut self, ty: Ty, bits: u64) -> Word {
        let words = [bits as Word, (bits >> 32) as Word];
        let (op, literal) = match (ty, bits) {
            (Ty::Bool, 0) => (Op::ConstantFalse, &[][..]),
            (Ty::Bool, _) => (Op::ConstantTrue, &[][..]),
            _ => (Op::Constant, &words[..ty.bits() as usize / 32]),
        };
        let ty = self.ty(ty);
        self.once(op, &[&[ty], literal].concat(), |module| {
            let id = module.id();
            module.globals.push(op, &[&[ty, id], literal].concat());
            id
        })
    }

    pub fn u32(&mut self, value: u32) -> Word {
        self.constant(Ty::U32, value.into())
    }

    pub fn variable(&mut self, class: StorageClass, pointee: Word) -> Word {
        let (pointer, id) = (self.pointer(class, pointee), self.id());
        let section = if class == StorageClass::Function { &mut self.variables } else { &mut self.globals };
        section.push(Op::Variable, &[pointer, id, class as Word]);
        if class != StorageClass::Function {
            self.interface.push((class, id));
        }
        id
    }

    /// Appends an instruction that has no result.
    pub fn statement(&mut self, op: Op, operands: &[Word]) {
        self.body.push(op, operands);
    }

    /// Appends an instruction whose result has the type `ty`.
    pub fn value(&mut self, op: Op, ty: Word, operands: &[Word]) -> Word {
        let id = self.id();
        self.body.push(op, &[&[ty, id], operands].concat());
        id
    }

    /// [`value`](Self::value) for a result of one of our types.
    pub fn compute(&mut self, op: Op, ty: Ty, operands: &[Word]) -> Word {
        let ty = self.ty(ty);
        self.value(op, ty, operands)
    }

    pub fn glsl(&mut self, op: GlslStd450Op, ty: Word, operands: &[Word]) -> Word {
        self.value(Op::ExtInst, ty, &[&[GLSL, op as Word], operands].concat())
    }

    /// A pointer to a part of a variable.
    pub fn element(&mut self, class: StorageClass, pointee: Word, path: &[Word]) -> Word {
        let pointer = self.pointer(class, pointee);
        self.value(Op::AccessChain, pointer, path)
    }

    pub fn label(&mut self, label: Word) {
        self.body.push(Op::Label, &[label]);
        self.block = label;
    }

    /// Ends this block with a branch to `target`, starts the block `next`, and gives the label of the ended one.
    pub fn jump(&mut self, target: Word, next: Word) -> Word {
        let ended = self.block;
        self.body.push(Op::Branch, &[target]);
        self.label(next);
        ended
    }

    /// Starts the true arm of a selection, and gives the labels of the false arm and the merge.
    pub fn selection(&mut self, condition: Word) -> (Word, Word) {
        let (if_true, if_false, merge) = (self.id(), self.id(), self.id());
        self.body.push(Op::SelectionMerge, &[merge, SelectionControl::NONE.bits()]);
        self.body.push(Op::BranchConditional, &[condition, if_true, if_false]);
        self.label(if_true);
        (if_false, merge)
    }

    /// Writes into a new function until [`end_function`](Self::end_function). Gives its id and its parameters.
    pub fn begin_function(&mut self, result: Ty, parameters: &[Ty]) -> (Word, Vec<Word>, Caller) {
        let types: Vec<_> = [result].iter().chain(parameters).map(|&ty| self.ty(ty)).collect();
        let (signature, id, label) = (self.type_of(Op::TypeFunction, &types), self.id(), self.id());
        let (parameters, mut header) = (Vec::from_iter(parameters.iter().map(|_| self.id())), Section::default());
        header.push(Op::Function, &[types[0], id, 0, signature]);
        types[1..].iter().zip(&parameters).for_each(|(&ty, &it)| header.push(Op::FunctionParameter, &[ty, it]));
        header.push(Op::Label, &[label]);
        let (variables, body) = (take(&mut self.variables), take(&mut self.body));
        (id, parameters, Caller { variables, body, block: replace(&mut self.block, label), header })
    }

    pub fn end_function(&mut self, Caller { variables, body, block, header }: Caller, result: Word) {
        self.body.push(Op::ReturnValue, &[result]);
        self.body.push(Op::FunctionEnd, &[]);
        let parts = [header, replace(&mut self.variables, variables), replace(&mut self.body, body)];
        self.functions.0.extend(parts.into_iter().flat_map(|part| part.0));
        self.block = block;
    }

    pub fn assemble(mut self) -> Vec<Word> {
        let void = self.type_of(Op::TypeVoid, &[]);
        let signature = self.type_of(Op::TypeFunction, &[void]);
        let version = if self.extensions.contains(MATRIX_2) { VERSION_1_6 } else { VERSION_1_3 };
        // Before 1.4, an entry point lists only its inputs.
        let listed = self.interface.iter().filter(|(class, _)| version > VERSION_1_3 || *class == StorageClass::Input);
        let interface = listed.map(|&(_, id)| id).collect();
        let mut out = Section(vec![spirv::MAGIC_NUMBER, version, 0, self.last_id + 1, 0]);
        self.capabilities.iter().for_each(|&capability| out.push(Op::Capability, &[capability as Word]));
        self.extensions.iter().for_each(|name| out.push(Op::Extension, &text(name)));
        out.push(Op::ExtInstImport, &[vec![GLSL], text("GLSL.std.450")].concat());
        let physical = self.capabilities.contains(&Capability::PhysicalStorageBufferAddresses);
        let addressing = if physical { AddressingModel::PhysicalStorageBuffer64 } else { AddressingModel::Logical };
        let memory = if self.has_vulkan_memory() { MemoryModel::Vulkan } else { MemoryModel::GLSL450 };
        out.push(Op::MemoryModel, &[addressing as Word, memory as Word]);
        out.push(Op::EntryPoint, &[vec![ExecutionModel::GLCompute as Word, MAIN], text("main"), interface].concat());
        out.0.extend([self.modes.0, self.decorations.0, self.globals.0, self.functions.0].concat());
        out.push(Op::Function, &[void, MAIN, 0, signature]);
        out.push(Op::Label, &[FIRST_BLOCK]);
        out.0.extend([self.variables.0, self.body.0].concat());
        out.push(Op::Return, &[]);
        out.push(Op::FunctionEnd, &[]);
        out.0
    }
}
