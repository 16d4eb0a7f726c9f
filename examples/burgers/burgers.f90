! Burgers' equation on a periodic 2-D grid, split by a Cartesian communicator. A convolutional closure learns what a
! coarse grid misses from a fine one, where the solver's arrays lie, and the coarse solver then runs with it.
!   mpifort -O2 burgers.f90 $(pkg-config --cflags --libs shale-fortran) -o burgers && mpirun -np 4 ./burgers
program burgers
  use, intrinsic :: iso_fortran_env, only: error_unit, int64, real64
  use mpi_f08
  use shale
  implicit none
  integer, parameter :: cells(2) = [48, 32], refinement = 4, steps = 30, runs = 8, epochs = 8
  real(real64), parameter :: courant = 0.2_real64
  character(*), parameter :: stencil = 'kernel: 3, padding: same, padding_mode: circular'
  real(real64), allocatable :: fine(:, :), u(:, :), closed(:, :), missed(:, :)
  type(MPI_Comm) :: torus
  type(shale_context) :: context
  type(shale_grid) :: grid
  type(shale_model) :: model
  integer :: provided, me, ranks, parts(2), place(2), first(2), n(2)

  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  parts = 0
  call MPI_Dims_create(ranks, 2, parts)
  if (any(parts > cells)) error stop 'more ranks than cells along an axis'
  call MPI_Cart_create(MPI_COMM_WORLD, 2, parts, [.true., .true.], .true., torus)
  call MPI_Comm_rank(torus, me)
  call MPI_Cart_coords(torus, me, 2, place)
  first = cells*place/parts
  n = cells*(place + 1)/parts - first
  allocate (fine(0:refinement*n(1) + 1, 0:refinement*n(2) + 1), missed(n(1), n(2)))
  allocate (u(0:n(1) + 1, 0:n(2) + 1), closed(0:n(1) + 1, 0:n(2) + 1), source=0.0_real64)

  call check(shale_context_create(torus, context))
  call check(shale_grid_create(context, cells, first, n, grid))
  call build_closure()
  call learn_closure()
  call run_with_closure()

  call shale_model_destroy(model)
  call shale_grid_destroy(grid)
  call shale_context_destroy(context)
  call MPI_Finalize()

contains

  subroutine build_closure()
    type(shale_tensor) :: t
    call check(shale_model_create(context, model, 'seed: 1'))
    t = shale_input(model, 2, int([cells(2), cells(1)], int64), 'field: scalar')
    t = shale_layer_add(model, 'conv', [t], 1, stencil//', channels: 16, activation: gelu')
    t = shale_layer_add(model, 'conv', [t], 1, stencil//', channels: 16, activation: gelu')
    t = shale_layer_add(model, 'conv', [t], 1, stencil//', channels: 1')
  end subroutine

  ! A sample is a coarse state, and its target what one coarse step from there misses.
  subroutine learn_closure()
    type(shale_matrix) :: states, misses
    type(shale_trainer) :: trainer
    character(160) :: options
    integer :: sample, epoch
    call check(shale_field_create(grid, 1, runs*steps, states))
    call check(shale_field_create(grid, 1, runs*steps, misses))
    do sample = 0, runs*steps - 1
      if (mod(sample, steps) == 0) call start(sample/steps)
      u(1:n(1), 1:n(2)) = coarsened()
      call check(shale_field_put(states, sample, 0, u))
      call advance(u, 1)
      call advance(fine, refinement)
      missed = coarsened() - u(1:n(1), 1:n(2))
      call check(shale_field_put(misses, sample, 0, missed))
    end do

    call check(shale_model_fit_normalization(model, 'output', misses))
    write (options, '(a, i0)') 'loss: mse, optimizer: {type: adam, lr: 0.01}, schedule: cosine, batch: 2, &
                               &reproducible: true, epochs: ', epochs
    call check(shale_trainer_create(model, trainer, options))
    do epoch = 1, epochs
      call check(shale_trainer_fit(trainer, [states], [misses]))
    end do
    call shale_trainer_destroy(trainer)
    call shale_matrix_destroy(states)
    call shale_matrix_destroy(misses)
  end subroutine

  ! From a state that training has not seen. A prediction here allocates nothing, and talks only to neighbours.
  subroutine run_with_closure()
    type(shale_matrix) :: field
    real(real64) :: squares(2)
    integer :: step
    call check(shale_field_create(grid, 1, 1, field))
    call start(runs)
    u(1:n(1), 1:n(2)) = coarsened()
    closed = u
    do step = 1, steps
      call check(shale_field_put(field, 0, 0, closed))
      call check(shale_model_predict(model, [field], [field]))
      call check(shale_field_get(field, 0, 0, missed))
      call advance(closed, 1)
      closed(1:n(1), 1:n(2)) = closed(1:n(1), 1:n(2)) + missed

      call advance(u, 1)
      call advance(fine, refinement)
      if (mod(step, 10) /= 0) cycle
      squares = [sum((u(1:n(1), 1:n(2)) - coarsened())**2), sum((closed(1:n(1), 1:n(2)) - coarsened())**2)]
      call MPI_Allreduce(MPI_IN_PLACE, squares, 2, MPI_DOUBLE_PRECISION, MPI_SUM, torus)
      squares = sqrt(squares/product(cells))
      if (me == 0) print '(a, i3, 2(a, f9.6))', 'step', step, '  error without a closure', squares(1), '  with it', squares(2)
    end do
    call shale_matrix_destroy(field)
  end subroutine

  ! A few waves, whose phases differ from run to run.
  subroutine start(run)
    integer, intent(in) :: run
    real(real64) :: angle(2)
    integer :: i, j
    do j = 1, refinement*n(2)
      do i = 1, refinement*n(1)
        angle = 2*acos(-1.0_real64)*(refinement*first + [i, j])/(refinement*cells)
        fine(i, j) = 0.6*sin(2*angle(1) + angle(2) + run) + 0.4*cos(angle(1) - 2*angle(2) + run**2) &
                     + 0.3*sin(3*angle(1) + 2*run)*cos(2*angle(2) + run**3)
      end do
    end do
  end subroutine

  function coarsened() result(means)
    real(real64) :: means(n(1), n(2))
    integer :: i, j
    do concurrent(j=1:n(2), i=1:n(1))
      means(i, j) = sum(fine(refinement*(i - 1) + 1:refinement*i, refinement*(j - 1) + 1:refinement*j))/refinement**2
    end do
  end function

  ! Upwind steps, which smear what the grid does not resolve.
  subroutine advance(v, count)
    real(real64), intent(inout) :: v(0:, 0:)
    integer, intent(in) :: count
    real(real64) :: here(size(v, 1) - 2, size(v, 2) - 2)
    integer :: nx, ny, turn
    nx = size(v, 1) - 2
    ny = size(v, 2) - 2
    do turn = 1, count
      v(0, :) = shifted(v(nx, :), 0, 1)
      v(nx + 1, :) = shifted(v(1, :), 0, -1)
      v(:, 0) = shifted(v(:, ny), 1, 1)
      v(:, ny + 1) = shifted(v(:, 1), 1, -1)
      here = v(1:nx, 1:ny)
      v(1:nx, 1:ny) = here - courant*(flux(here, v(2:, 1:ny)) - flux(v(:nx - 1, 1:ny), here) &
                                      + flux(here, v(1:nx, 2:)) - flux(v(1:nx, :ny - 1), here))
    end do
  end subroutine

  elemental real(real64) function flux(left, right)
    real(real64), intent(in) :: left, right
    flux = (max(left, 0.0_real64)**2 + min(right, 0.0_real64)**2)/2
  end function

  function shifted(edge, axis, direction) result(received)
    real(real64), intent(in) :: edge(:)
    integer, intent(in) :: axis, direction
    real(real64) :: received(size(edge))
    integer :: from, to
    received = edge
    call MPI_Cart_shift(torus, axis, direction, from, to)
    call MPI_Sendrecv_replace(received, size(edge), MPI_DOUBLE_PRECISION, to, 0, from, 0, torus, MPI_STATUS_IGNORE)
  end function

  subroutine check(status)
    integer, intent(in) :: status
    if (status == SHALE_OK) return
    write (error_unit, '(2a)') 'burgers: ', shale_error_message()
    call MPI_Abort(MPI_COMM_WORLD, 1)
  end subroutine
end program
