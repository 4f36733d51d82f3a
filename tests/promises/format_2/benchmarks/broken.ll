define void @twice(
