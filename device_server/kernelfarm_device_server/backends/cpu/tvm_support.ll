; What stands between the timing loop and a function that TVM has built. tvm_support.py mirrors these types.

; function, arguments, their count
%Call = type { ptr, ptr, i32 }
; TVM's TVMParallelGroupEnv: the barrier's counters, tasks
%Group = type { ptr, i32 }
; the step that runs the tasks, its frame, their group, the loop's body, the body's closure
%Parallel = type { ptr, ptr, %Group, ptr, ptr }
; Memory for temporaries: the thread's next, anyone's next, mapping, its length, end, capacity, the pointer in use
%Workspace = type { ptr, ptr, ptr, i64, ptr, i64, ptr }

@kf_tvm_failed = global i32 0
@kf_tvm_error = global ptr null
@kf_tvm_parallel = global %Parallel zeroinitializer, align 64
@kf_tvm_workspaces = global ptr null
; Under it, each thread has its own list of workspaces.
@kf_tvm_key = global i32 0

declare void @TVMFFIErrorMoveFromRaised(ptr)
declare ptr @aligned_alloc(i64, i64)
declare i32 @getpagesize()
declare ptr @memset(ptr, i32, i64)
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @mprotect(ptr, i64, i32)
declare ptr @pthread_getspecific(i32)
declare i32 @pthread_setspecific(i32, ptr)

; Keeps the first error. TVM leaves it with the thread that raised it.
define internal void @note_failure() noinline cold {
  %raised = alloca ptr
  call void @TVMFFIErrorMoveFromRaised(ptr %raised)
  %error = load ptr, ptr %raised
  cmpxchg ptr @kf_tvm_error, ptr null, ptr %error seq_cst seq_cst
  store atomic i32 -1, ptr @kf_tvm_failed seq_cst, align 4
  ret void
}

; The step of a launch.
define void @kf_tvm_call(ptr %frame, i32 %index, i32 %count) {
entry:
  %result = alloca { i64, i64 }
  store { i64, i64 } zeroinitializer, ptr %result
  %call = load %Call, ptr %frame
  %function = extractvalue %Call %call, 0
  %arguments = extractvalue %Call %call, 1
  %how.many = extractvalue %Call %call, 2
  %status = call i32 %function(ptr null, ptr %arguments, i32 %how.many, ptr %result)
  %bad = icmp ne i32 %status, 0
  br i1 %bad, label %fail, label %done
fail:
  call void @note_failure()
  br label %done
done:
  ret void
}

; The step of one task of a parallel loop.
define void @kf_tvm_task(ptr %frame, i32 %index, i32 %count) {
entry:
  %group = getelementptr %Parallel, ptr %frame, i32 0, i32 2
  %parallel = load %Parallel, ptr %frame
  %body = extractvalue %Parallel %parallel, 3
  %closure = extractvalue %Parallel %parallel, 4
  %status = call i32 %body(i32 %index, ptr %group, ptr %closure)
  %bad = icmp ne i32 %status, 0
  br i1 %bad, label %fail, label %done
fail:
  call void @note_failure()
  br label %done
done:
  ret void
}

; TVMBackendParallelLaunch. A body divides its loop by the group's count, so any count is right.
define i32 @kf_tvm_launch(ptr %body, ptr %closure, i32 %wanted.tasks) {
entry:
  %alone = alloca %Group
  %counter = alloca i32
  %body.at = getelementptr %Parallel, ptr @kf_tvm_parallel, i32 0, i32 3
  %closure.at = getelementptr %Parallel, ptr @kf_tvm_parallel, i32 0, i32 4
  %parallel = load %Parallel, ptr @kf_tvm_parallel
  %outer = extractvalue %Parallel %parallel, 3
  %is.nested = icmp ne ptr %outer, null
  br i1 %is.nested, label %nested, label %spread
spread:
  store ptr %body, ptr %body.at
  store ptr %closure, ptr %closure.at
  %step = extractvalue %Parallel %parallel, 0
  %frame = extractvalue %Parallel %parallel, 1
  call void %step(ptr %frame, i32 0, i32 0)
  store ptr null, ptr %body.at
  %failed = load atomic i32, ptr @kf_tvm_failed monotonic, align 4
  ret i32 %failed
nested:
  store i32 0, ptr %counter
  %group = insertvalue %Group { ptr null, i32 1 }, ptr %counter, 0
  store %Group %group, ptr %alone
  %status = call i32 %body(i32 0, ptr %alone, ptr %closure)
  ret i32 %status
}

; Maps at least that many bytes of poison between fences of 64 MiB, for this thread. Returns null if it can't.
define internal ptr @add_workspace(i64 %bytes, ptr %first, i32 %key) noinline cold {
entry:
  %page.32 = call i32 @getpagesize()
  %page = zext i32 %page.32 to i64
  %over = add i64 %bytes, %page
  %mask = sub i64 0, %page
  %capacity = and i64 %over, %mask
  %length = add i64 %capacity, 134217728
  %mapping = call ptr @mmap(ptr null, i64 %length, i32 0, i32 34, i32 -1, i64 0) ; PROT_NONE; private, anonymous
  %unmapped = icmp eq ptr %mapping, inttoptr (i64 -1 to ptr)
  br i1 %unmapped, label %fail, label %open
open:
  %start = getelementptr i8, ptr %mapping, i64 67108864
  %status = call i32 @mprotect(ptr %start, i64 %capacity, i32 3)
  %refused = icmp ne i32 %status, 0
  br i1 %refused, label %fail, label %list
list:
  call ptr @memset(ptr %start, i32 255, i64 %capacity)
  %end = getelementptr i8, ptr %start, i64 %capacity
  %new = call ptr @aligned_alloc(i64 64, i64 64) ; a cache line that no other thread writes
  %earlier = atomicrmw xchg ptr @kf_tvm_workspaces, ptr %new seq_cst
  %with.0 = insertvalue %Workspace zeroinitializer, ptr %first, 0
  %with.1 = insertvalue %Workspace %with.0, ptr %earlier, 1
  %with.2 = insertvalue %Workspace %with.1, ptr %mapping, 2
  %with.3 = insertvalue %Workspace %with.2, i64 %length, 3
  %with.4 = insertvalue %Workspace %with.3, ptr %end, 4
  %with.5 = insertvalue %Workspace %with.4, i64 %capacity, 5
  store %Workspace %with.5, ptr %new
  call i32 @pthread_setspecific(i32 %key, ptr %new)
  ret ptr %new
fail:
  ret ptr null
}

; TVMBackendAllocWorkspace. The memory ends as near to a fence as TVM's alignment of 64 allows.
define ptr @kf_tvm_allocate(i32 %device.type, i32 %device, i64 %bytes, i32 %code, i32 %bits) {
entry:
  %over = add i64 %bytes, 63
  %padded = and i64 %over, -64
  %key = load i32, ptr @kf_tvm_key
  %first = call ptr @pthread_getspecific(i32 %key)
  br label %look
look:
  %at = phi ptr [ %first, %entry ], [ %next, %judge ]
  %no.more = icmp eq ptr %at, null
  br i1 %no.more, label %add, label %judge
judge:
  %this = load %Workspace, ptr %at
  %next = extractvalue %Workspace %this, 0
  %capacity = extractvalue %Workspace %this, 5
  %in.use = extractvalue %Workspace %this, 6
  %is.free = icmp eq ptr %in.use, null
  %is.enough = icmp uge i64 %capacity, %padded
  %fits = and i1 %is.free, %is.enough
  br i1 %fits, label %take, label %look
add:
  %added = call ptr @add_workspace(i64 %padded, ptr %first, i32 %key)
  %none = icmp eq ptr %added, null
  br i1 %none, label %fail, label %take
take:
  %taken = phi ptr [ %at, %judge ], [ %added, %add ]
  %end.at = getelementptr %Workspace, ptr %taken, i32 0, i32 4
  %in.use.at = getelementptr %Workspace, ptr %taken, i32 0, i32 6
  %end = load ptr, ptr %end.at
  %back = sub i64 0, %padded
  %memory = getelementptr i8, ptr %end, i64 %back
  store ptr %memory, ptr %in.use.at
  ret ptr %memory
fail:
  ret ptr null
}

; TVMBackendFreeWorkspace
define i32 @kf_tvm_free(i32 %device.type, i32 %device, ptr %memory) {
entry:
  %key = load i32, ptr @kf_tvm_key
  %first = call ptr @pthread_getspecific(i32 %key)
  br label %look
look:
  %at = phi ptr [ %first, %entry ], [ %next, %judge ]
  %no.more = icmp eq ptr %at, null
  br i1 %no.more, label %fail, label %judge
judge:
  %next = load ptr, ptr %at
  %in.use.at = getelementptr %Workspace, ptr %at, i32 0, i32 6
  %in.use = load ptr, ptr %in.use.at
  %found = icmp eq ptr %in.use, %memory
  br i1 %found, label %free, label %look
free:
  store ptr null, ptr %in.use.at
  ret i32 0
fail:
  ret i32 -1
}
