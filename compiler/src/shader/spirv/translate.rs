//! The walk over a kernel's instructions.

use std::collections::{HashMap, HashSet};

use spirv::{
    BuiltIn, Capability, Decoration, ExecutionMode, LoopControl, MemorySemantics, Op, Scope, StorageClass, Word,
};
use vulkhlo_core::ir::Element;

use super::Layout;
use super::buffers::{Buffers, Route, load_at};
use super::descriptors::Descriptors;
use super::function::Function;
use super::module::Module;
use super::pointers::Pointers;
use crate::shader::Ty;
use crate::shader::ir::{Builtin, Code, Inst, Kernel, Unary};
use crate::target::Target;

pub(super) fn translate(kernel: &Kernel, layout: &Layout, target: &Target) -> Vec<Word> {
    let mut module = Module::new();
    module.has_wide_units = target.quirks.addressed_loads;
    set_modes(&mut module, kernel, target);
    let pushed = load_push_constants(&mut module, layout.push_words(kernel, target));
    let route = match layout {
        Layout::Descriptors(places) => Route::Descriptors(Descriptors::new(kernel, places, pushed)),
        Layout::Pointers { long } => {
            let has_arguments = Layout::pushes_arguments(kernel, target);
            Route::Pointers(Pointers::new(&mut module, kernel, long, &pushed, has_arguments))
        }
    };
    let buffers = Buffers { route, shared: kernel.shares_through_buffers() };
    let values = vec![0; kernel.insts.len()];
    let mut translator = Translator {
        kernel,
        target,
        module,
        buffers,
        values,
        inputs: HashMap::new(),
        open: Vec::new(),
        function: None,
    };
    if target.quirks.speculates_uniform_loads && matches!(layout, Layout::Pointers { .. }) {
        translator.make_addresses_diverge();
    }
    let unprotected = target.quirks.slow_no_contraction.then(|| super::contraction::unprotected(kernel));
    for global in [true, false] {
        for (position, inst) in kernel.insts.iter().enumerate().filter(|(_, inst)| inst.code.is_global() == global) {
            translator.module.may_contract = unprotected.as_ref().is_some_and(|free| free[position]);
            if let (Route::Pointers(pointers), false) = (&mut translator.buffers.route, global) {
                pointers.prepare(&mut translator.module, position);
            }
            translator.values[position] = translator.instruction(position, inst).unwrap_or(0);
        }
    }
    translator.buffers.finish(&mut translator.module);
    translator.module.assemble()
}

fn set_modes(module: &mut Module, kernel: &Kernel, target: &Target) {
    module.mode(ExecutionMode::LocalSize, &[kernel.workgroup_size, 1, 1]);
    if kernel.has_matrices() {
        module.extension("SPV_KHR_vulkan_memory_model");
        module.require(Capability::VulkanMemoryModel);
    }
    // Some devices need the same modes at every width that a kernel has.
    let width = |inst: &Inst| match (inst.ty, inst.code) {
        (_, Code::Unary(Unary::WidenHalf | Unary::NarrowToHalf)) => 16,
        (Ty::Matrix(matrix), _) if matches!(matrix.element, Element::F16 | Element::F32) => matrix.element.bits(),
        (ty, _) => ty.bits() * u32::from(ty.is_float()),
    };
    let (caps, used) = (&target.caps, kernel.insts.iter().map(width).collect::<HashSet<_>>());
    for (bits, controls) in [(16, caps.float16_controls), (32, caps.float32_controls), (64, caps.float64_controls)] {
        let wanted = [
            (controls.preserve_specials, Capability::SignedZeroInfNanPreserve, ExecutionMode::SignedZeroInfNanPreserve),
            (controls.round_to_even, Capability::RoundingModeRTE, ExecutionMode::RoundingModeRTE),
            (controls.preserve_subnormals, Capability::DenormPreserve, ExecutionMode::DenormPreserve),
        ];
        let is_used = used.contains(&bits) || bits == 32 && used.contains(&16);
        for (_, capability, mode) in wanted.into_iter().filter(|&(supported, ..)| supported && is_used) {
            module.extension("SPV_KHR_float_controls");
            module.require(capability);
            module.mode(mode, &[bits]);
        }
    }
}

fn load_push_constants(module: &mut Module, count: u32) -> Vec<Word> {
    if count == 0 {
        return Vec::new();
    }
    let word = module.ty(Ty::U32);
    let block = module.block_type(&vec![word; count as usize]);
    let variable = module.variable(StorageClass::PushConstant, block);
    let load = |member| {
        let member = module.u32(member);
        let pointer = module.element(StorageClass::PushConstant, word, &[variable, member]);
        module.value(Op::Load, word, &[pointer])
    };
    (0..count).map(load).collect()
}

/// The labels that a branch or loop still has to place.
#[derive(Clone, Copy)]
struct Construct {
    /// A branch's false arm, or a loop's continue target.
    second: Word,
    merge: Word,
    /// A loop's header.
    header: Word,
}

pub(super) struct Translator<'a> {
    pub kernel: &'a Kernel,
    pub target: &'a Target,
    pub module: Module,
    pub buffers: Buffers<'a>,
    /// The result of each instruction so far.
    pub values: Vec<Word>,
    pub function: Option<Function>,
    inputs: HashMap<BuiltIn, Word>,
    open: Vec<Construct>,
}

impl Translator<'_> {
    /// Translates one instruction, and gives its result if it has one.
    fn instruction(&mut self, position: usize, inst: &Inst) -> Option<Word> {
        let args: Vec<Word> = inst.args.iter().map(|arg| self.values[arg.index()]).collect();
        let first = inst.args.first().map_or(inst, |arg| &self.kernel.insts[arg.index()]);
        let (module, ty) = (&mut self.module, inst.ty);
        Some(match inst.code {
            Code::Constant(bits)
                if self.target.quirks.folds_float_zero && ty.is_float() && bits & (ty.mask() >> 1) == 0 =>
            {
                self.hidden_zero(ty, bits != 0)
            }
            Code::Constant(bits) => module.constant(ty, bits),
            Code::Size(position) | Code::SizeAt(position) => match &mut self.buffers.route {
                Route::Descriptors(descriptors) => descriptors.size(position),
                Route::Pointers(pointers) => pointers.size(module, position, args.first().copied()),
            },
            Code::Address(slot) => match &mut self.buffers.route {
                Route::Descriptors(descriptors) => descriptors.address(module, slot),
                Route::Pointers(pointers) => pointers.address(module, slot),
            },
            Code::Builtin(builtin) => self.builtin(builtin),
            Code::Local { .. } => self.local(inst),

            Code::Unary(op) => module.unary(op, ty, &args),
            Code::Binary(op) => module.binary(op, ty, &args),
            Code::Compare(comparison) => module.compare(comparison, first.ty, &args),
            Code::Select => module.compute(Op::Select, ty, &args),
            Code::MulAdd { strict } => module.mul_add(strict, ty, &args),
            Code::Cast => module.cast(first.ty, ty, &args),
            Code::Bitcast => module.compute(Op::Bitcast, ty, &args),
            Code::Join => module.join(ty, &args),
            Code::Word(word) => module.word(word, &args),

            Code::Load(access) => self.buffers.load(module, access, (args[0], first.ty)),
            Code::LoadAt(access) => load_at(module, access.bytes, args[0]),
            Code::Extract(word) => module.compute(Op::CompositeExtract, ty, &[args[0], word]),
            Code::Compose => module.compute(Op::CompositeConstruct, ty, &args),
            Code::Atomic(slot, op) => self.buffers.atomic(module, slot, op, ty, (args[0], first.ty), &args[1..]),
            Code::Get => {
                let pointer = local_pointer(module, first, args[0], args.get(1));
                let ty = module.ty(ty);
                module.load(ty, pointer, storage_class(first) == StorageClass::Workgroup)
            }
            Code::SharedAtomic(op) => {
                let pointer = local_pointer(module, first, args[0], args.get(2));
                module.atomic(op, ty, ty.is_signed(), Scope::Workgroup, pointer, &args[1..2])
            }

            Code::SubgroupReduce(op) => module.subgroup_reduce(op, ty, args[0]),
            Code::Shuffle | Code::ShuffleXor => {
                let op =
                    if inst.code == Code::Shuffle { Op::GroupNonUniformShuffle } else { Op::GroupNonUniformShuffleXor };
                module.across_lanes(op, Capability::GroupNonUniformShuffle, ty, &args)
            }
            Code::MatrixLoad { column_major } => module.matrix_load(ty, first.ty, column_major, &args),
            Code::MatrixMul => module.compute(Op::FMul, ty, &args),
            Code::MatrixMulAdd => module.matrix_mul_add(ty, first.ty, &args),
            Code::MatrixConvert => module.matrix_convert(ty, &args),
            Code::MatrixReduce(op) => self.matrix_reduce(op, ty, args[0]),
            Code::MatrixMap => self.matrix_map(ty, &args)?,
            Code::Parameter(number) => self.function.as_ref()?.parameters[number as usize],
            Code::Function(matrices) => {
                self.begin_function(position, matrices);
                return None;
            }
            code => {
                self.statement(code, first, &args);
                return None;
            }
        })
    }

    /// Translates an instruction that has no result. `first` is its first argument.
    fn statement(&mut self, code: Code, first: &Inst, args: &[Word]) {
        let module = &mut self.module;
        match (code, self.open.last().copied()) {
            (Code::Store(access), _) => self.buffers.store(module, access, (args[0], first.ty), &args[1..]),
            (Code::Member { first, count, .. }, _) => match &mut self.buffers.route {
                Route::Pointers(pointers) => pointers.pick_member(module, first, count, args[0]),
                Route::Descriptors(_) => unreachable!("members need pointers"),
            },
            (Code::Set, _) => {
                let pointer = local_pointer(module, first, args[0], args.get(2));
                module.store(pointer, args[1], storage_class(first) == StorageClass::Workgroup);
            }
            (Code::Return, _) => self.end_function(args[0]),
            (Code::MatrixStore, _) => module.matrix_store(first.ty, args),
            (Code::Barrier { buffers }, _) => {
                let mut semantics = MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::WORKGROUP_MEMORY;
                semantics.set(MemorySemantics::UNIFORM_MEMORY, buffers && self.buffers.shared);
                semantics
                    .set(MemorySemantics::MAKE_AVAILABLE | MemorySemantics::MAKE_VISIBLE, module.has_vulkan_memory());
                let (scope, semantics) = (module.u32(Scope::Workgroup as Word), module.u32(semantics.bits()));
                module.statement(Op::ControlBarrier, &[scope, scope, semantics]);
            }
            (Code::If, _) => {
                let (second, merge) = module.selection(args[0]);
                self.open.push(Construct { second, merge, header: 0 });
            }
            (Code::Else, Some(Construct { second, merge, .. })) => {
                module.jump(merge, second);
            }
            (Code::EndIf, Some(Construct { merge, .. })) => {
                module.jump(merge, merge);
                self.open.pop();
            }
            (Code::Loop, _) => {
                let (header, test, second, merge) = (module.id(), module.id(), module.id(), module.id());
                module.jump(header, header);
                module.statement(Op::LoopMerge, &[merge, second, LoopControl::DONT_UNROLL.bits()]);
                module.jump(test, test);
                self.open.push(Construct { second, merge, header });
            }
            (Code::While, Some(Construct { merge, .. })) => {
                let body = module.id();
                module.statement(Op::BranchConditional, &[args[0], body, merge]);
                module.label(body);
            }
            (Code::EndLoop, Some(Construct { second, merge, header })) => {
                module.jump(second, second);
                module.jump(header, merge);
                self.open.pop();
            }
            _ => unreachable!("{code:?} is not a statement, or is outside its construct"),
        }
    }

    /// Declares a variable or an array.
    pub fn local(&mut self, inst: &Inst) -> Word {
        let mut pointee = self.module.ty(inst.ty);
        if let Code::Local { length: Some(length), .. } = inst.code {
            let length = self.module.u32(length);
            pointee = self.module.type_of(Op::TypeArray, &[pointee, length]);
        }
        self.module.variable(storage_class(inst), pointee)
    }

    fn builtin(&mut self, builtin: Builtin) -> Word {
        let (name, axis) = match builtin {
            Builtin::LocalId => (BuiltIn::LocalInvocationId, Some(0)),
            Builtin::WorkgroupId(axis) => (BuiltIn::WorkgroupId, Some(axis)),
            Builtin::SubgroupId => (BuiltIn::SubgroupId, None),
            Builtin::SubgroupLane => (BuiltIn::SubgroupLocalInvocationId, None),
            Builtin::SubgroupCount => (BuiltIn::NumSubgroups, None),
        };
        let module = &mut self.module;
        let value = *self.inputs.entry(name).or_insert_with(|| {
            let ty = module.vector(Ty::U32, if axis.is_some() { 3 } else { 1 });
            let variable = module.variable(StorageClass::Input, ty);
            module.decorate(variable, Decoration::BuiltIn, &[name as Word]);
            module.value(Op::Load, ty, &[variable])
        });
        match axis {
            Some(axis) => module.compute(Op::CompositeExtract, Ty::U32, &[value, axis]),
            None => {
                module.require(Capability::GroupNonUniform);
                value
            }
        }
    }

    /// Adds a zero to each address that the driver cannot see is the same in all lanes: no grid has a third axis.
    fn make_addresses_diverge(&mut self) {
        let factors = [Builtin::LocalId, Builtin::WorkgroupId(2)].map(|builtin| self.builtin(builtin));
        if let Route::Pointers(pointers) = &mut self.buffers.route {
            pointers.divergent_zero = Some(self.module.compute(Op::IMul, Ty::U32, &factors));
        }
    }

    /// A zero that the driver cannot see is one: the top bit of a workgroup's position.
    fn hidden_zero(&mut self, ty: Ty, negative: bool) -> Word {
        let (position, top) = (self.builtin(Builtin::WorkgroupId(2)), self.module.u32(31));
        let zero = self.module.compute(Op::ShiftRightLogical, Ty::U32, &[position, top]);
        let sign = self.module.u32(u32::from(negative) << 31);
        let high = self.module.compute(Op::BitwiseOr, Ty::U32, &[zero, sign]);
        if ty == Ty::F32 { self.module.compute(Op::Bitcast, ty, &[high]) } else { self.module.join(ty, &[zero, high]) }
    }
}

fn storage_class(local: &Inst) -> StorageClass {
    if matches!(local.code, Code::Local { shared: true, .. }) {
        StorageClass::Workgroup
    } else {
        StorageClass::Function
    }
}

/// The pointer to a variable, or to an element of an array.
fn local_pointer(module: &mut Module, local: &Inst, variable: Word, index: Option<&Word>) -> Word {
    index.map_or(variable, |&index| {
        let pointee = module.ty(local.ty);
        module.element(storage_class(local), pointee, &[variable, index])
    })
}
