define void @twice(ptr %y, ptr %x, i32 %n) {
entry:
  br label %loop
loop:
  %i = phi i32 [ 0, %entry ], [ %next, %loop ]
  %from = getelementptr float, ptr %x, i32 %i
  %to = getelementptr float, ptr %y, i32 %i
  %in = load float, ptr %from
  %out = fadd float %in, %in
  store float %out, ptr %to
  %next = add i32 %i, 1
  %more = icmp slt i32 %next, %n
  br i1 %more, label %loop, label %done
done:
  ret void
}

declare i32 @usleep(i32)

define void @slowly(ptr %y, ptr %x, i32 %n) {
  call i32 @usleep(i32 1000)
  call void @twice(ptr %y, ptr %x, i32 %n)
  ret void
}
