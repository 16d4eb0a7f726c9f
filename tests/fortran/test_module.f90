! The Fortran module, on any number of ranks, built to trap floating-point exceptions.
module callbacks
  use, intrinsic :: iso_c_binding
  implicit none
contains
  integer(c_int) function count_steps(user, done, total) bind(c)
    type(c_ptr), value :: user
    integer(c_int64_t), value :: done, total
    integer, pointer :: steps
    call c_f_pointer(user, steps)
    if (done <= total) steps = steps + 1
    count_steps = 0
  end function
end module

program test_module
  use, intrinsic :: ieee_arithmetic
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit, int64, real32, real64
  use callbacks
  use mpi_f08
  use shale
  implicit none
  type(shale_context) :: context
  integer :: provided, me, ranks

  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided)
  call MPI_Comm_rank(MPI_COMM_WORLD, me)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  call ok(shale_context_create(MPI_COMM_WORLD, context, 'threads: 2'))
  call test_communicators_and_strings()
  call test_pack()
  call test_wrap()
  call test_exceptions_stay_inside()
  call test_training()
  call test_blocks()
  call test_fields()
  call shale_context_destroy(context)
  call MPI_Finalize()

contains

  subroutine check(condition, what)
    logical, intent(in) :: condition
    character(*), intent(in) :: what
    if (condition) return
    write (error_unit, '(a, i0, 2a)') 'failed on rank ', me, ': ', what
    call MPI_Abort(MPI_COMM_WORLD, 1)
  end subroutine

  subroutine ok(status)
    integer, intent(in) :: status
    call check(status == SHALE_OK, shale_error_message())
  end subroutine

  subroutine refused(status, words)
    integer, intent(in) :: status
    character(*), intent(in) :: words
    call check(status == SHALE_ERROR_INPUT, 'no refusal with: '//words)
    call check(index(shale_error_message(), words) > 0, shale_error_message()//'; expected: '//words)
  end subroutine

  subroutine test_communicators_and_strings()
    type(shale_context) :: own
    character(40) :: padded
    integer :: rows
    call check(all([shale_context_rank(context), shale_context_ranks(context)] == [me, ranks]), 'ranks')
    call ok(shale_context_create(MPI_COMM_SELF%MPI_VAL, own))
    call shale_context_grid(own, rows=rows)
    call check(all([rows, shale_context_ranks(own)] == 1), 'an integer communicator')
    padded = 'device'
    call check(shale_context_property(own, padded)//'.' == 'cpu.', 'a padded string')
    call check(len(shale_context_property(own, 'no such key')) == 0, 'NULL as a string')
    call shale_context_destroy(own)
    call refused(shale_context_create(MPI_COMM_WORLD, own, 'treads: 2'), 'treads')
  end subroutine

  ! A job's lists are in C's order, so this kernel reaches along the arrays' first index.
  subroutine test_fields()
    type(shale_grid) :: grid, shorter
    type(shale_matrix) :: x, y
    type(shale_model) :: model
    type(shale_tensor) :: t
    real(real64) :: u(-1:7, 0:4)
    real(real32) :: v(4, 3)
    integer :: i
    call refused(shale_grid_create(context, [5, 3*ranks], [0], [5, 3], grid), 'one entry for each axis')
    call ok(shale_grid_create(context, [5, 3*ranks], grid))
    call shale_grid_destroy(grid)
    call ok(shale_grid_create(context, [5, 3*ranks], [0, 3*me], [5, 3], grid))
    call ok(shale_grid_resize(grid, [4, 3*ranks], shorter))
    call check(shale_grid_size(shorter, 0) == 4, 'the first axis')
    call check(all([shale_grid_first(shorter, 1), shale_grid_count(shorter, 1)] == [3*me, 3]), 'the second axis')
    call ok(shale_field_create(grid, 1, 1, x))
    call ok(shale_field_create(shorter, 1, 1, y))

    call ok(shale_model_create(context, model))
    t = shale_input(model, 2, [3_int64, 5_int64], 'field: scalar')
    t = shale_layer_add(model, 'conv', [t], 1, 'channels: 1, kernel: [1, 2], init: ones, bias: false')
    u = reshape([(real(i**2 + me, real64), i=1, size(u))], shape(u))
    call ok(shale_field_put(x, 0, 0, u))
    call ok(shale_model_predict(model, [x], [y]))
    call ok(shale_field_get(y, 0, 0, v))
    call check(all(v == u(1:4, 1:3) + u(2:5, 1:3)), 'a field with ghost cells')
    call refused(shale_field_put(x, 0, 0, u(0:, :)), 'the array is 8 x 5, but the box is 5 x 3')
    call refused(shale_field_get(x, 0, 0, u(:, 1)), 'the array is 9, but')

    call shale_model_destroy(model)
    call shale_matrix_destroy(x)
    call shale_matrix_destroy(y)
    call shale_grid_destroy(shorter)
    call shale_grid_destroy(grid)
  end subroutine

  subroutine test_pack()
    real(real64) :: u(0:5, -1:4, 0:3), v(0:5, -1:4, 0:3), w(2, 3, 2, 4)
    real(real32) :: x(3, 24), line(6)
    integer :: i
    u = reshape([(real(i, real64), i=1, size(u))], shape(u))
    x = -1
    call ok(shale_pack(u(1:4, 1:3, 1:2), x(2, :)))
    call check(all(x(2, :) == pack(u(1:4, 1:3, 1:2), .true.)) .and. all(x(1:3:2, :) == -1), 'pack')
    v = 0
    call ok(shale_unpack(v(1:4, 1:3, 1:2), x(2, :)))
    call check(all(v(1:4, 1:3, 1:2) == u(1:4, 1:3, 1:2)) .and. count(v /= 0) == 24, 'unpack')
    call ok(shale_pack(u(5:0:-2, 2, 1:3:2), line))
    call check(all(line == pack(u(5:0:-2, 2, 1:3:2), .true.)), 'a reversed section')
    w = reshape(u, shape(w))
    call ok(shale_pack(w(2:2, :, :, :), x(3, :)))
    call check(all(x(3, :) == pack(w(2, :, :, :), .true.)), 'four dimensions')
    call ok(shale_pack(u(1:0, :, :), line(1:0)))
    call ok(shale_pack(u(2, 2, 2:2), line(1:1)))
    call check(line(1) == u(2, 2, 2), 'one point')
    call refused(shale_pack(u, line), '144 points and the feature 6')
  end subroutine

  subroutine test_wrap()
    real(real32), allocatable, target :: x(:, :), other(:, :)
    integer(int64), allocatable, target :: ids(:)
    real(real64), allocatable :: whole(:, :)
    real(real64) :: total
    type(shale_matrix) :: a, b
    integer :: mine, columns, i
    mine = mod(2*me + 2, 4) ! every second rank has none
    call MPI_Allreduce(mine, columns, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
    allocate (x(5, mine), other(3, 1), whole(3, columns))
    x = 7
    call ok(shale_matrix_wrap_columns(context, x(2:4, :), a))
    call ok(shale_matrix_apply('2 * a + 1', [a], 1, a))
    call check(all(x(2:4, :) == 15) .and. all(x(1:5:4, :) == 7), 'a section, in place')

    whole = reshape([(real(i, real64), i=1, size(whole))], shape(whole))
    call ok(shale_matrix_scatter(a, 0, whole))
    if (me == 0) call check(all(x(2:4, :) == whole(:, :mine)), 'scatter')
    whole = 0
    call ok(shale_matrix_gather(a, SHALE_ALL_RANKS, whole))
    call check(all(pack(whole, .true.) == [(i, i=1, size(whole))]), 'gather')
    call ok(shale_matrix_get(a, 2, 1, total))
    call check(total == 6, 'default integers')
    call ok(shale_matrix_get(a, 1_int64, 1_int64, total))
    call check(total == 5, '64-bit integers')
    call refused(shale_matrix_gather(a, 0, whole(:2, :)), 'expected 3 x')

    other = 2
    call ok(shale_matrix_rebind(a, other))
    call ok(shale_matrix_reduce(a, SHALE_SUM, total))
    call check(total == 6*ranks, 'rebind')
    ids = [(me, i=1, mine)]
    call refused(shale_matrix_rebind(a, ids), 'int64, expected float32')
    call refused(shale_matrix_wrap_columns(context, x(1:5:2, :), b), 'contiguous')
    call ok(shale_matrix_wrap_columns(context, ids, b))
    call check(all([shale_matrix_rows(b), shale_matrix_columns(b)] == [1, columns]), 'a vector is a row')
    call shale_matrix_destroy(b)
    call ok(shale_matrix_wrap_rows(context, other, b))
    call check(shale_matrix_rows(b) == 3*ranks, 'rows')
    call shale_matrix_destroy(b)
    call shale_matrix_destroy(a)
  end subroutine

  subroutine test_exceptions_stay_inside()
    real(real64), allocatable, target :: x(:, :)
    type(shale_matrix) :: a
    logical :: halting(2)
    allocate (x(100, 1000), source=0.0_real64)
    call ieee_get_halting_mode(ieee_invalid, halting(1))
    call ok(shale_matrix_wrap_columns(context, x, a))
    call ok(shale_matrix_apply('exp(a + 1000) - 1 / a', [a], 1, a))
    call ieee_get_halting_mode(ieee_invalid, halting(2))
    call check(all(ieee_is_nan(x)), 'infinity less infinity')
    call check(halting(1) .eqv. halting(2), 'the traps are restored')
    call shale_matrix_destroy(a)
  end subroutine

  ! Learns y = 2 a - b + 3 from real32 arrays, saves it, and predicts from real64 ones.
  subroutine test_training()
    real(real32), target :: x(2, 12), y(1, 12)
    real(real64) :: weight(1, 2), loss, new_x(2, 2), new_y(1, 2)
    procedure(shale_trainer_observer), pointer :: observer
    integer, target :: steps
    type(shale_model) :: model
    type(shale_trainer) :: trainer
    type(shale_workspace) :: workspace
    type(shale_tensor) :: t
    type(shale_matrix) :: inputs, targets, w
    type(c_ptr) :: text
    character(40) :: path, options
    integer :: i
    x = reshape([(sin(real(i*i + me)), i=1, size(x))], shape(x))
    y(1, :) = 2*x(1, :) - x(2, :) + 3
    call ok(shale_matrix_wrap_columns(context, x, inputs))
    call ok(shale_matrix_wrap_columns(context, y, targets))
    call ok(shale_model_create(context, model))
    t = shale_dense(shale_input(model, 2), 1, 'name: line')
    write (options, '(a, i0)') 'batch: ', 6*ranks
    call ok(shale_trainer_create(model, trainer, 'loss: mse, optimizer: {type: sgd, lr: 0.3}, '//options))
    steps = 0
    observer => count_steps
    call shale_trainer_set_observer(trainer, c_funloc(observer), c_loc(steps))
    do i = 1, 40
      call ok(shale_trainer_fit(trainer, [inputs], [targets]))
    end do
    call check(steps == 80, 'the observer')
    call ok(shale_trainer_step(trainer, [inputs], [targets]))
    call ok(shale_trainer_forward(trainer, [inputs], targets=[targets]))
    call ok(shale_trainer_backward(trainer))
    call ok(shale_trainer_update(trainer))
    call ok(shale_trainer_metric(trainer, 'step_loss', loss))
    call check(loss < 1e-8, 'the loss')
    call check(shale_model_weight_name(model, 0) == 'line.weight', 'a name')
    call ok(shale_model_weight(model, 'line.weight', w))
    call ok(shale_matrix_gather(w, SHALE_ALL_RANKS, weight))
    call check(all(abs(weight(1, :) - [2, -1]) < 1e-4), 'the weights')

    write (path, '(a, i0, a)') 'fortran-', ranks, '.safetensors'
    call ok(shale_model_save(model, path))
    call shale_trainer_destroy(trainer)
    call shale_model_destroy(model)
    call ok(shale_file_describe(context, path, text))
    call check(index(shale_text(text), 'line.bias') > 0, 'text from C')
    call shale_text_destroy(text)

    call ok(shale_model_load(context, path, model))
    call ok(shale_workspace_create(model, workspace, 'dtype: float64'))
    new_x = reshape([1, 1, 0, 2], shape(new_x))
    call ok(shale_workspace_predict(workspace, new_x, new_y))
    call check(all(abs(new_y(1, :) - [4, 1]) < 1e-3), 'predictions')
    call refused(shale_workspace_predict(workspace, x, y), 'float32, expected float64')
    call refused(shale_workspace_predict(workspace, new_x, new_y(:, :1)), '1 x 1, expected 1 x 2')
    call shale_workspace_destroy(workspace)
    call shale_model_destroy(model)
    call shale_matrix_destroy(inputs)
    call shale_matrix_destroy(targets)
  end subroutine

  ! Three rounds of x -> w x with one w, whose gradient 3 w^2 x is added up over two passes.
  subroutine test_blocks()
    real(real64), target :: x(1, 1)
    real(real64) :: slope
    type(shale_model) :: model
    type(shale_trainer) :: trainer
    type(shale_tensor) :: t
    type(shale_matrix) :: ones, gradient
    integer :: pass
    x = 1
    call ok(shale_matrix_wrap_columns(context, x, ones))
    call ok(shale_model_create(context, model))
    t = shale_layer_add(model, 'block', [shale_input(model, 1)], 1, 'name: loop, times: 3, shared: true, '// &
                        'recompute: true, layers: [{type: dense, units: 1, bias: false, init: {type: constant, value: 2}}]')
    t = shale_output(shale_model_tensor(model, 'loop'))
    call ok(shale_trainer_create(model, trainer, 'accumulate: true'))
    do pass = 1, 2
      call ok(shale_trainer_forward(trainer, [ones]))
      call ok(shale_trainer_backward(trainer, [ones]))
    end do
    call ok(shale_trainer_gradient(trainer, 'loop.0.weight', gradient))
    call ok(shale_matrix_get(gradient, 0, 0, slope))
    call check(slope == 2*12*ranks, 'a shared weight, in two passes')
    call shale_trainer_destroy(trainer)
    call shale_model_destroy(model)
    call shale_matrix_destroy(ones)
  end subroutine
end program
